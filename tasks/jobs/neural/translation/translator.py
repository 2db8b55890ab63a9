"""Translate sentences, check each result, and try a faulty one in other ways.

    as it is ─▶ recased ─▶ (T5: another heading) ─▶ clause by clause ─▶ with its own words banned

T5 learned from hotel pages whose two languages did not match. So it answers "The food was very
good." with "Sehr gutes Frühstücksbuffet, sehr freundliches Personal.", and a third of all short
reviews likewise. After a heading from the news or from parliament it translates them. The heading
is a check too: where it does not come back, the model has not read its input.
"""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from shardmill.tasks.jobs.neural.generation.seq2seq import Output, Seq2Seq
from shardmill.tasks.jobs.neural.models.batches import by_record
from shardmill.tasks.jobs.neural.translation.checks import (
    Fault,
    Translation,
    fault_of,
    words_to_ban,
)
from shardmill.tasks.jobs.neural.translation.literals import EMOJI, prose_of, split_at_literals
from shardmill.tasks.jobs.neural.translation.normalizing import Normalized, normalize

if TYPE_CHECKING:
    from shardmill.tasks.jobs.neural.models.model import Model

# In tokens. Models leave out parts of a longer sentence, and a translation that long is a loop.
_WINDOW, _LONGEST = 128, 384
_CLAUSE_END = re.compile(
    rf"(?<=\w)[,;:.!?…]++\s++|\s[-–—]+\s|\.{{2,}}+|(?<={EMOJI.pattern[:-1]})\s"
)


class Way(NamedTuple):
    """One way to put a sentence to the model."""

    heading: str = ""
    #: The word of the heading that is the same in every language.
    mark: str = ""
    recase: bool = False


_WAYS = (Way(), Way(recase=True))
_WAYS_OF_T5 = (
    Way("Merkel:", "Merkel"),
    Way("Commissioner Monti said:", "Monti", recase=True),
    Way("Article 5:", "5", recase=True),
)


class Translator:
    def __init__(self, model: "Model", seq2seq: Seq2Seq, language: str) -> None:
        """`language` is that of the sentences."""
        self._seq2seq, self._language = seq2seq, language
        self._truecaser = model.reader.truecaser
        self._window = min(model.window, _WINDOW)
        self._longest = min(_LONGEST, (model.positions or _LONGEST) - 1)
        is_t5 = model.config.model_type == "t5" and language == "en"
        self._ways = _WAYS_OF_T5 if is_t5 else _WAYS

    def translate(self, sentences: Iterable[str]) -> dict[str, Translation]:
        found = self._translate_whole(sentences)
        self._retry_by_clause(found)
        for sentence, translation in found.items():
            if translation.has_failed and translation.fault and translation.fault.is_copy:
                banned = words_to_ban(sentence, self._truecaser.is_common_word)
                self._try({sentence: translation}, self._ways[1], banned)
        return found

    def _translate_whole(self, sentences: Iterable[str]) -> dict[str, Translation]:
        found = {sentence: Translation() for sentence in sentences}
        for way in self._ways:
            self._try({sentence: each for sentence, each in found.items() if each.fault}, way)
        return found

    def _try(self, pending: dict[str, Translation], way: Way, banned: Sequence[str] = ()) -> None:
        forms = [
            normalize(sentence, self._language, self._truecaser, recase=way.recase)
            for sentence in pending
        ]
        inputs = [self._seq2seq.pieces(form.text, self._window, way.heading) for form in forms]
        run = partial(self._seq2seq.run, longest=self._longest, banned=banned)
        results = by_record(inputs, run)
        for translation, form, outputs in zip(pending.values(), forms, results, strict=True):
            translation.offer(*self._read(outputs, form, way))

    def _read(
        self, outputs: list[Output] | Exception, form: Normalized, way: Way
    ) -> tuple[str, Fault | None]:
        if isinstance(outputs, Exception):
            return "", Fault(f"failed on {{}}. {str(outputs).rstrip('.')}", is_fatal=True)
        texts = [_after_heading(each.text, way, form.text) for each in outputs]
        if not all(texts) or not all(each.has_ended for each in outputs):
            return "", Fault("gave no translation of {}, or one without end", is_fatal=True)
        left_out = [characters for each in outputs for characters in each.dropped]
        if lost := [characters for characters in left_out if not EMOJI.fullmatch(characters)]:
            return "", Fault(f'cannot spell "{lost[0][:20]}" in {{}}', is_fatal=True)
        text = " ".join(texts)
        fault = fault_of(form.text, text, self._truecaser.is_common_word)
        return " ".join([form.restore_ending(text), *left_out]), fault

    def _retry_by_clause(self, found: dict[str, Translation]) -> None:
        """Translate the clauses of faulty sentences apart. Literals are kept from the model."""
        parts = {sentence: _clauses_of(sentence) for sentence, each in found.items() if each.fault}
        parts = {sentence: own for sentence, own in parts.items() if len(own) > 1}
        clauses = self._translate_whole(
            part.text for own in parts.values() for part in own if part.is_prose
        )
        for sentence, own in parts.items():
            if any(clauses[part.text].has_failed for part in own if part.is_prose):
                continue
            text = "".join(clauses[part.text].text if part.is_prose else part.text for part in own)
            found[sentence].offer(text, fault_of(sentence, text, self._truecaser.is_common_word))


class _Part(NamedTuple):
    text: str
    is_prose: bool


def _clauses_of(sentence: str) -> list[_Part]:
    """Return a sentence's clauses, and the signs and literals between them."""
    parts = []
    for place, stretch in enumerate(split_at_literals(sentence)):
        if place % 2:
            parts.append(_Part(stretch, is_prose=False))
            continue
        for text in re.split(rf"(\A\s+|{_CLAUSE_END.pattern}|\s\Z)", stretch):
            if text:
                parts.append(_Part(text, is_prose=any(map(str.isalpha, prose_of(text)))))
    return parts


def _after_heading(text: str, way: Way, sentence: str) -> str:
    """Return what follows the heading's translation, or nothing if that is missing or repeated."""
    if not way.heading:
        return text
    heading, _, rest = text.partition(":")
    if way.mark not in heading or len(heading) > 2 * len(way.heading):
        return ""
    if way.mark.isalpha() and way.mark in rest and way.mark not in sentence:
        return ""
    return rest.strip()
