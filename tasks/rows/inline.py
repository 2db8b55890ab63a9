"""A record job on records that came with the request, and whose rows go back with the answer."""

from collections.abc import Iterator
from io import BytesIO
from itertools import islice
from typing import Any

from shardmill.broker.errors import UsageError
from shardmill.broker.jobs import FailedRecord
from shardmill.broker.questions import RunAnswer, RunQuestion
from shardmill.broker.specs import SPECS, RecordSpec
from shardmill.tasks.corpus.reading import Corpus
from shardmill.tasks.corpus.records import BadFile, Failure, Record, id_from
from shardmill.tasks.corpus.source import Source
from shardmill.tasks.rows.kind import record_kind_of
from shardmill.tasks.rows.parts import JsonlPart
from shardmill.tasks.rows.runner import write_rows

_SOURCE = "-"


def run_inline(question: RunQuestion) -> RunAnswer:
    spec = SPECS[question.job].model_validate(question.parameters)
    kind = record_kind_of(spec)
    assert isinstance(spec, RecordSpec)
    notices: list[str] = []
    preparation = kind.resolve(spec, notices.append)
    function = kind.function(spec, preparation.digests, lambda: preparation)
    corpus, rows = Corpus([], spec), BytesIO()

    def items() -> Iterator[Record | Failure]:
        source = Source(BytesIO(question.content), "The input", len(question.content), None, spec)
        return corpus.items(0, islice(corpus.chosen(0, corpus.frames(source)), spec.limit))

    def id_of(item: Record | Failure) -> Any:
        return id_from(corpus.own_id(item), _SOURCE, item.line)

    try:
        with JsonlPart(lambda suffix: rows, spec, {}) as part:
            failures = [
                (part.rows, FailedRecord(id=id_of(f), source=_SOURCE, line=f.line, error=f.reason))
                for f in write_rows(items(), function, part, id_of, kind.batch)
            ]
    except BadFile as bad:
        raise UsageError(f"The input {bad.problem}. {bad.advice}.") from None
    return RunAnswer(notices=notices, lines=rows.getvalue().decode(), failures=failures)
