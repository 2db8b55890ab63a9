"""qa on an instruction-tuned model. An answer counts only if the context holds it."""

import json
import re
from collections import Counter
from functools import partial

from shardmill.broker.specs import Qa
from shardmill.tasks.api import Record, field_of
from shardmill.tasks.jobs.neural.llm.constraints import json_schema_of
from shardmill.tasks.jobs.neural.llm.pieces import ask_of_each, pieces_of
from shardmill.tasks.jobs.neural.llm.requests import Choice, Request, Steps

_PIECE_BYTES, _OVERLAP = 8000, 0.1
_MAX_NEW_TOKENS = 256
_SCHEMA = json.dumps(
    {
        "type": "object",
        "properties": {"answer": {"anyOf": [{"type": "string"}, {"type": "null"}]}},
        "required": ["answer"],
    }
)
_INSTRUCTION = (
    "Copy the few words of the text that answer the question, exactly as they stand there. "
    'Reply in JSON, with those words as "answer", or with null if the text does not tell.'
)


def question_of(spec: Qa, record: Record) -> str:
    question = spec.question or field_of(record.fields, spec.question_field)
    if not isinstance(question, str) or not question.strip():
        raise ValueError(f'It has no question in the field "{spec.question_field}".')
    return question.strip()


def answer(spec: Qa, record: Record) -> Steps:
    """Ask of each piece of the context. The most frequent answer wins, or else the first."""
    context, request_of = record.text, partial(_request, question_of(spec, record))
    pieces = pieces_of(context, _PIECE_BYTES, _OVERLAP) if context.strip() else []
    choices = yield from ask_of_each(context, pieces, request_of, _OVERLAP)
    spans = [span for piece, choice in choices if (span := _span_of(choice, context, piece))]
    if not spans:
        return {"answer": None, "start": None, "end": None, "score": None}
    votes = Counter(span[0] for span in spans)
    best = max(spans, key=lambda span: votes[span[0]])
    return {"answer": best[0], "start": best.start(), "end": best.end(), "score": None}


def _request(question: str, context: str) -> Request:
    return Request(
        prompt=f"<text>\n{context}\n</text>\n\n{_INSTRUCTION}\n\nQuestion: {question}",
        constraint=json_schema_of(_SCHEMA, "the form of an answer"),
        max_new_tokens=_MAX_NEW_TOKENS,
        answers_at_once=True,
    )


def _span_of(choice: Choice, context: str, piece: range) -> re.Match[str] | None:
    """Find an answer in its piece, as whole words. Case, spaces and a final stop may differ."""
    form = json_schema_of(_SCHEMA, "the form of an answer")
    written = form.checked_output(choice.text, choice.finish_reason)["answer"] or ""
    if not any(map(str.isalnum, written)):
        return None
    for words in (written.split(), written.strip().strip("\"'.").split()):
        # Scripts without spaces between their words come after U+0E00.
        pattern = r"(?<![^\W\u0e00-\uffff]){}(?![^\W\u0e00-\uffff])".format(
            r"\s+".join(map(re.escape, words))
        )
        for flags in (re.NOFLAG, re.IGNORECASE):
            if found := re.compile(pattern, flags).search(context, piece.start, piece.stop):
                return found
    return None
