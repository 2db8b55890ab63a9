"""A record job on records that came with requests, and whose rows go back with the answers."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from io import BytesIO
from itertools import groupby, islice
from math import inf
from typing import Any

from shardmill.broker.errors import UsageError
from shardmill.broker.jobs import FailedRecord
from shardmill.broker.questions import RunAnswer, RunQuestion
from shardmill.broker.specs import RecordSpec, parse_spec
from shardmill.tasks.corpus.reading import Corpus
from shardmill.tasks.corpus.records import BadFile, Failure, Record, id_from
from shardmill.tasks.corpus.source import Source
from shardmill.tasks.kinds import Preparation
from shardmill.tasks.rows.kind import record_kind_of
from shardmill.tasks.rows.parts import JsonlPart
from shardmill.tasks.rows.runner import Function, outcomes, write_rows

_SOURCE = "-"
#: How long a name stands for the model that it was found to be. A path is looked at every time.
_TRUSTED_SECONDS = 600

_Outcome = tuple[Record, dict[str, Any]] | Failure


class Lane:
    """The requests with one spec."""

    def __init__(self, spec: RecordSpec[Any]) -> None:
        self._spec, self._kind, self._corpus = spec, record_kind_of(spec), Corpus([], spec)
        self._loaded: tuple[Preparation, Function] | None = None
        self._notices: list[str] = []
        self._trusted_until = -inf

    def function(self) -> Function:
        if not self._loaded or time.monotonic() >= self._trusted_until:
            notices: list[str] = []
            preparation = self._kind.resolve(self._spec, notices.append)
            if not self._loaded or self._loaded[0] != preparation:
                self._loaded = preparation, self._kind.load(self._spec, preparation)
            self._notices = notices
            self._trusted_until = -inf if self._spec.paths else time.monotonic() + _TRUSTED_SECONDS
        return self._loaded[1]

    def answers(self, contents: Sequence[bytes]) -> Iterator[tuple[int, RunAnswer | UsageError]]:
        """Run the requests as one corpus, in which each is a file. Give each one's number too."""
        refusals: dict[int, UsageError] = {}
        unanswered = set(range(len(contents)))

        def items() -> Iterator[Record | Failure]:
            for number, content in enumerate(contents):
                source = Source(BytesIO(content), "The input", len(content), None, self._spec)
                try:
                    frames = self._corpus.chosen(0, self._corpus.frames(source))
                    yield from self._corpus.items(number, islice(frames, self._spec.limit))
                except BadFile as bad:
                    refusals[number] = UsageError(f"The input {bad.problem}. {bad.advice}.")

        for number, own in groupby(outcomes(items(), self.function(), self._kind.batch), _file_of):
            answer = self._answer(own)
            unanswered.remove(number)
            yield number, refusals.get(number, answer)
        yield from ((number, refusals.get(number, self._answer([]))) for number in unanswered)

    def _answer(self, own: Iterable[_Outcome]) -> RunAnswer:
        def id_of(item: Record | Failure) -> Any:
            return id_from(self._corpus.own_id(item), _SOURCE, item.line)

        rows = BytesIO()
        with JsonlPart(lambda suffix: rows, self._spec, {}) as part:
            failures = [
                (part.rows, FailedRecord(id=id_of(f), source=_SOURCE, line=f.line, error=f.reason))
                for f in write_rows(own, part, id_of)
            ]
        return RunAnswer(notices=self._notices, lines=rows.getvalue().decode(), failures=failures)


def lane_of(question: RunQuestion) -> Lane:
    return _lane_of(question.job, json.dumps(question.parameters))


@lru_cache(maxsize=8)
def _lane_of(job: str, parameters: str) -> Lane:
    spec = parse_spec(job, json.loads(parameters))
    assert isinstance(spec, RecordSpec)
    return Lane(spec)


def _file_of(outcome: _Outcome) -> int:
    return outcome.file if isinstance(outcome, Failure) else outcome[0].file
