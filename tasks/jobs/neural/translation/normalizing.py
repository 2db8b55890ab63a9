"""Give a sentence the form that translation models are trained on: capitals, and a final stop."""

import re
from typing import NamedTuple

from shardmill.tasks.jobs.neural.text.truecasing import Truecaser
from shardmill.tasks.jobs.neural.translation.literals import prose_of, split_at_literals

_STOPS = ".!?…,;。！？"
_CLOSERS = "\"'”’»«)]"
_PRONOUN = re.compile(r"(?<![\w.-])i\b(?![.-]\w)")
_QUESTION = re.compile(
    r"""(?:(?:wh(?:at|ere|en|o|y|ich)|how(?:\ m(?:uch|any)|\ long)?)
        (?:['’]s\b|\ (?:is|are|was|were|do|does|did|can|will|should)\b)
    |(?:is|are|was|does|did|do|can|could|would|will|should)\ (?:you|u|i|we|there|anyone)\b)""",
    re.VERBOSE | re.IGNORECASE,
)
_FIRST_LETTER = re.compile(r"\A[\"'“‘„«(¿¡]*[^\W\d_](?![^\W\d_]*[A-Z\d])")


class Normalized(NamedTuple):
    text: str
    #: The writer's own final signs, such as "!!!" or none, where `text` ends in others.
    ending: str | None

    def restore_ending(self, translation: str) -> str:
        if self.ending is None:
            return translation
        return translation.rstrip(_STOPS + " ") + self.ending


def normalize(
    sentence: str, language: str, truecaser: Truecaser, *, recase: bool = False
) -> Normalized:
    """Return "My order from Amazon never came." for "my order from amazon never came".

    Capitals that the writer chose stay, unless `recase` is set.
    """
    parts = split_at_literals(sentence)
    recase = recase or _lacks_case(prose_of(sentence), language)
    for place in range(0, len(parts), 2):
        if recase:
            parts[place] = truecaser.restore(parts[place])
        if language == "en":
            parts[place] = _PRONOUN.sub("I", parts[place])
    parts[0] = _FIRST_LETTER.sub(lambda found: found[0].upper(), parts[0])
    return _with_final_stop("".join(parts), language)


def _lacks_case(prose: str, language: str) -> bool:
    if language == "en":
        prose = re.sub(r"\bI\b", "", prose)
    return prose.islower() or prose.isupper()


def _with_final_stop(text: str, language: str) -> Normalized:
    body = text.rstrip(".!?…,; ")
    ending = text[len(body) :].replace(" ", "")
    if ending in (".", "!", "?"):
        return Normalized(body + ending, None)
    if ending:
        stop = next((sign for sign in "?!" if sign in ending), ".")
        return Normalized(body + stop, ending)
    last = text.rstrip(_CLOSERS)[-1:]
    # A script without case may have a stop of its own, or none.
    if not last.isalnum() or text.lower() == text.upper():
        return Normalized(text, None)
    if language == "en" and _QUESTION.match(text):
        return Normalized(text + "?", None)
    return Normalized(text + ".", "")
