"""Tell from a sentence and its translation whether the model copied, dropped or invented text."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from shardmill.tasks.jobs.neural.translation.literals import literals_of, prose_of

_WORD = re.compile(r"(?<!\w)[^\W\d_]{3,}+(?!\w)")
_ANY_WORD = re.compile(r"(?<!\S)[^\W\d_]{2,}+(?![\w-])")
_LONGEST_CASELESS_NAME = 6
#: A translation may spell out or convert the others: 9, 100, the 1990s, 5:30 pm.
_EXACT_NUMBER = re.compile(r"(?<!\d)\d{3,}+(?<!00)(?!['’]?s\b)")
_DIGIT = re.compile(r"\d")
#: Limits on a translation's length over its sentence's: for another try, and for failing.
_SHORT, _TOO_SHORT = 0.75, 0.6
_LONG, _TOO_LONG = 1.7, 2.0
_SLACK = 12  # In characters. "Thx" may be "Vielen Dank".

#: Tells whether a word is a frequent one, and no name.
IsCommon = Callable[[str], bool]


class Fault(NamedTuple):
    #: What the model did, with {} for the sentence.
    description: str
    #: If not, the translation is only doubtful, and stands if no other try does better.
    is_fatal: bool
    is_copy: bool = False


_NOT_TRIED = Fault("gave no translation of {}", is_fatal=True)


@dataclass
class Translation:
    """The best result so far for one sentence."""

    text: str = ""
    fault: Fault | None = _NOT_TRIED
    is_tried: bool = False

    @property
    def has_failed(self) -> bool:
        return self.fault is not None and self.fault.is_fatal

    def offer(self, text: str, fault: Fault | None) -> None:
        if not self.is_tried or fault is None or (self.has_failed and not fault.is_fatal):
            self.text, self.fault = text, fault
        self.is_tried = True


def fault_of(sentence: str, translation: str, is_common: IsCommon) -> Fault | None:
    """Return the worst thing that is wrong with a translation, if any is."""
    faults = (
        _copied(sentence, translation, is_common),
        _wrong_length(sentence, translation),
        _lost_literal(sentence, translation),
    )
    return max(filter(None, faults), key=lambda fault: fault.is_fatal, default=None)


def common_words_of(sentence: str, is_common: IsCommon) -> set[str]:
    """Return the words that a translation should replace, which names and code are not."""
    words = _WORD.findall(prose_of(sentence))
    return {word.lower() for word in words if is_common(word)}


def words_to_ban(sentence: str, is_common: IsCommon) -> list[str]:
    """Return the words that a model may not use once it has only copied this sentence."""
    in_lower_case = filter(str.islower, _WORD.findall(prose_of(sentence)))
    words = sorted({*common_words_of(sentence, is_common), *in_lower_case})
    return [*words, *(word.capitalize() for word in words)]


def _is_more_than_a_name(sentence: str) -> bool:
    prose = prose_of(sentence)
    if prose.lower() == prose.upper():  # A script without case.
        return sum(map(str.isalpha, prose)) > _LONGEST_CASELESS_NAME
    words = _ANY_WORD.findall(prose)[1:]  # The first word has a capital in any case.
    # A name may have a short word in lower case inside it: "Ludwig van Beethoven".
    return any(word.islower() and len(word) > 3 for word in words) or "".join(words[-1:]).islower()


def _copied(sentence: str, translation: str, is_common: IsCommon) -> Fault | None:
    description = "left {} untranslated"
    written = _WORD.findall(translation.lower())
    common = common_words_of(sentence, is_common)
    kept = common.intersection(written)
    if translation.lower() == sentence.lower() and _is_more_than_a_name(sentence):
        return Fault(description, is_fatal=True, is_copy=True)
    # One word alone may be the same in both languages, as "Hotel" is.
    if len(kept) > 1 and len(kept) >= 0.9 * len(common) and set(written) <= _words(sentence):
        return Fault(description, is_fatal=True, is_copy=True)
    is_half_copied = len(kept) > 1 and 2 * len(kept) > len(common)
    if is_half_copied or (written and set(written) <= _words(sentence)):
        return Fault(description, is_fatal=False, is_copy=True)
    return None


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


def _wrong_length(sentence: str, translation: str) -> Fault | None:
    given, written = _length(sentence), _length(translation)
    if written < _SHORT * (given - _SLACK):
        return Fault("left out much of {}", is_fatal=written < _TOO_SHORT * (given - _SLACK))
    if written > _LONG * given + _SLACK:
        return Fault("made up text for {}", is_fatal=written > _TOO_LONG * given + _SLACK)
    return None


def _length(text: str) -> int:
    """Return a text's length in letters. A Chinese character says as much as three."""
    return sum(3 if unicodedata.east_asian_width(each) == "W" else 1 for each in text)


def _lost_literal(sentence: str, translation: str) -> Fault | None:
    digits = _digits(translation)
    lost = [each for each in literals_of(sentence) if each not in translation]
    lost += [each for each in _EXACT_NUMBER.findall(sentence) if _digits(each) not in digits]
    if lost:
        return Fault(f'lost "{lost[0][:40]}" of {{}}', is_fatal=True)
    if _DIGIT.search(sentence) and not digits:
        return Fault("lost a number of {}", is_fatal=False)
    return None


def _digits(text: str) -> str:
    """Return a text's digits in ASCII, without the separators, which differ by language."""
    return "".join(str(int(digit)) for digit in _DIGIT.findall(text))
