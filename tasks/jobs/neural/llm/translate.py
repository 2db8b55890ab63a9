"""translate on an instruction-tuned model: a sentence at a time, each checked, and asked again."""

from functools import partial

from shardmill.broker.specs import Translate
from shardmill.tasks.api import Record
from shardmill.tasks.jobs.neural.llm.pieces import pieces_of
from shardmill.tasks.jobs.neural.llm.requests import Choice, Request, Steps, completed
from shardmill.tasks.jobs.neural.translation.checks import Fault, Translation, fault_of
from shardmill.tasks.jobs.neural.translation.languages import language_of, name_of
from shardmill.tasks.jobs.neural.translation.passages import passages_of, sentence_at, translated

_PIECE_BYTES = 1500
#: A sentence whose translation is faulty is asked for in the next way.
_WAYS = (
    "Translate from {source} into {target}. Write only the translation.\n\n{text}",
    "{source}: {text}\n\nHow do you say exactly this in {target}? Keep its names, numbers and "
    "code. Do not answer it, and add nothing.",
)


def translate(spec: Translate, record: Record) -> Steps:
    text, request_of = record.text, partial(_request, name_of(spec.source), name_of(spec.target))
    spans = [
        range(
            span.start + piece.start,
            span.start + len(text[span.start : span.start + piece.stop].rstrip()),
        )
        for span in passages_of(text, language_of(spec.source))
        for piece in pieces_of(text[span.start : span.stop], _PIECE_BYTES)
    ]
    found = {sentence_at(text, span): Translation() for span in spans}
    for way in _WAYS:
        if faulty := [sentence for sentence, each in found.items() if each.fault]:
            results = yield [request_of(way, sentence) for sentence in faulty]
            for sentence, result in zip(faulty, results, strict=True):
                found[sentence].offer(*_checked(sentence, completed(result).choices[0]))
    return translated(text, spans, found)


def _request(source: str, target: str, way: str, sentence: str) -> Request:
    return Request(
        prompt=way.format(source=source, target=target, text=sentence),
        max_new_tokens=32 + len(sentence.encode()),  # Some scripts take a token for each letter.
        answers_at_once=True,
    )


def _checked(sentence: str, choice: Choice) -> tuple[str, Fault | None]:
    text = " ".join(choice.text.split())
    if text[:1] == text[-1:] == '"' and not sentence.startswith(('"', "“", "„", "«")):
        text = text[1:-1]
    if not text or choice.finish_reason == "length":
        return "", Fault("gave no translation of {}, or one without end", is_fatal=True)
    return text, fault_of(sentence, text, str.islower)
