"""Extractive question answering, over overlapping windows of the context."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from shardmill.broker.specs import Qa
from shardmill.broker.specs.neural import BEST
from shardmill.tasks.api import Outcome, Receipt, Record, Shard, Unit, or_failure
from shardmill.tasks.jobs.neural.best_answers import Results, merged, noting_answers
from shardmill.tasks.jobs.neural.generate import InstructableJobType
from shardmill.tasks.jobs.neural.llm.qa import question_of
from shardmill.tasks.jobs.neural.models.batches import by_record
from shardmill.tasks.jobs.neural.models.heads import Head
from shardmill.tasks.jobs.neural.text.reader import Input, Tokens
from shardmill.tasks.jobs.neural.text.windows import windows_of

if TYPE_CHECKING:
    from shardmill.tasks.jobs.neural.models.model import Model

# In tokens. The first two are those that models are trained with on SQuAD.
_WINDOW, _OVERLAP, _LONGEST_ANSWER = 384, 128, 40


class _Asked(NamedTuple):
    context: Tokens
    windows: list[range]
    inputs: list[Input]


class _Candidate(NamedTuple):
    """A window's best span. Logits of two windows cannot be compared, but their margins can."""

    #: By how much the span beats the window's own score for no answer.
    margin: float
    first: int
    last: int
    score: float
    score_of_none: float


def _ask(spec: Qa, model: "Model", read: tuple[Record, Tokens]) -> _Asked:
    record, context = read
    reader, window = model.reader, min(model.window, _WINDOW)
    asked = reader.tokens(question_of(record.own(spec), record)).ids.tolist()
    if len(asked) > window // 2:
        raise ValueError(f"Its question has {len(asked):,} tokens, and the limit is {window // 2}.")
    room = reader.room(window, asked)
    windows = windows_of(context, room, min(_OVERLAP, room // 2)) if context else []
    return _Asked(context, windows, [reader.wrap(asked, context.within(w)) for w in windows])


def _best_in(context: Tokens, window: range, given: Input, logits: NDArray[Any]) -> _Candidate:
    """Return a window's best answer, in whole words. The first token stands for no answer."""
    own = logits[np.r_[0, given.start : given.start + len(window)]].astype(np.float64)
    chances = own - np.logaddexp.reduce(own)
    is_cut = context.word_starts[window.start : window.stop + 1]
    starts = np.where(is_cut[:-1], chances[1:, 0], -np.inf)
    ends = np.r_[np.where(is_cut[1:], chances[1:, 1], -np.inf), [-np.inf] * (_LONGEST_ANSWER - 1)]
    spans = starts[:, None] + sliding_window_view(ends, _LONGEST_ANSWER)
    first, more = divmod(int(spans.argmax()), _LONGEST_ANSWER)
    best, none, first = spans.max(), chances[0].sum(), window.start + first
    return _Candidate(best - none, first, first + more, np.exp(best), np.exp(none))


def _row(asked: _Asked, logits: Sequence[NDArray[Any]]) -> dict[str, Any]:
    read = zip(asked.windows, asked.inputs, logits, strict=True)
    best = max(
        (_best_in(asked.context, *each) for each in read), key=lambda c: c.margin, default=None
    )
    start, end = asked.context.span(best.first, best.last) if best and best.margin > 0 else (0, 0)
    if not best or start == end:
        score = round(float(best.score_of_none), 4) if best else 1.0
        return {"answer": None, "start": None, "end": None, "score": score}
    answer = asked.context.text[start:end]
    return {"answer": answer, "start": start, "end": end, "score": round(float(best.score), 4)}


class QaJob(InstructableJobType[Qa]):
    head = Head(
        "AutoModelForQuestionAnswering",
        ("ForQuestionAnswering", "ForQuestionAnsweringSimple"),
        "an extractive question answering model",
    )
    cpu_pace = 6e3

    def files(self, spec: Qa, shards: Sequence[Shard]) -> list[str]:
        return [*super().files(spec, shards), *([BEST] if spec.best else [])]

    def results(self, unit: Unit[Qa]) -> Results:
        results = super().results(unit)
        return (
            noting_answers(results, unit, unit.facts.setdefault("best", []))
            if unit.spec.best
            else results
        )

    def summaries(self, spec: Qa, receipts: Sequence[Receipt]) -> dict[str, bytes]:
        return {BEST: merged(receipts, spec.best)} if spec.best else {}

    def rows(self, spec: Qa, model: "Model", records: Sequence[Record]) -> list[Outcome]:
        contexts = model.reader.tokens_of([record.text for record in records])
        ask = partial(_ask, spec, model)
        asked = [or_failure(ask, each) for each in zip(records, contexts, strict=True)]
        inputs = [each if isinstance(each, Exception) else each.inputs for each in asked]
        rows: list[Outcome] = []
        for each, logits in zip(asked, by_record(inputs, model.scores), strict=True):
            if isinstance(logits, Exception):
                rows.append(logits)
            else:
                assert isinstance(each, _Asked)
                rows.append(_row(each, logits))
        return rows
