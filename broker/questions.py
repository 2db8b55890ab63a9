"""What a client asks of the workers outside a job's units, since it cannot see their storage.

A question waits in Redis and a Celery message names it, so no user's text shows in Flower. The
worker that takes it holds it as it would a lease. If nobody does, the message is sent again.
"""

import time
from collections.abc import Callable, Sequence
from datetime import datetime
from secrets import token_hex
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import ConfigDict, Field, JsonValue, TypeAdapter

from shardmill.broker import app
from shardmill.broker.errors import JobFailed, ShardmillError, UsageError
from shardmill.broker.jobs import FailedRecord, Message, Request
from shardmill.broker.ledger import Ledger
from shardmill.broker.queues import KEY_PREFIX
from shardmill.broker.wording import printable

_KEEP_SECONDS = 60  # After its asker was last heard of.
_MAX_ATTEMPTS = 3

Answer = TypeVar("Answer", bound=Message)


class _PageQuestion(Message):
    job_id: str
    job: str
    output: str
    started: datetime
    is_done: bool
    cursor: tuple[int, int]


class RowsQuestion(_PageQuestion):
    name: Literal["rows"] = "rows"


class ErrorsQuestion(_PageQuestion):
    name: Literal["errors"] = "errors"


class Page(Message):
    #: JSON, a row a line.
    lines: str
    #: What to ask for next: the same if nothing is ready, and None at the end.
    cursor: tuple[int, int] | None


class RunQuestion(Message):
    model_config: ClassVar[ConfigDict] = ConfigDict(
        ser_json_bytes="base64", val_json_bytes="base64"
    )

    name: Literal["run"] = "run"
    job: str
    parameters: dict[str, JsonValue]
    content: bytes


class RunAnswer(Message):
    notices: list[str]
    lines: str
    #: Each with the number of rows that stand before it.
    failures: list[tuple[int, FailedRecord]]


class EstimateQuestion(Message):
    name: Literal["estimate"] = "estimate"
    request: Request
    share: int
    shares: int


class Measurement(Message):
    """One share of a sample, scaled up to the part of the corpus that it stands for."""

    shards: int
    sampled: int = 0
    records: float = 0
    failed: float = 0
    output_bytes: float = 0
    work_seconds: float = 0
    #: What the sample itself took.
    took_seconds: float = 0


Question = RowsQuestion | ErrorsQuestion | RunQuestion | EstimateQuestion
_QUESTION: TypeAdapter[Question] = TypeAdapter(
    Annotated[Question, Field(discriminator="name")], config=ConfigDict(defer_build=True)
)


class Questions:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._redis = ledger, ledger.redis
        self._translating = ledger.address.translating_errors

    def ask(
        self,
        queue: str,
        questions: Sequence[Question],
        kind: type[Answer],
        check: Callable[[], None],
    ) -> list[Answer]:
        """Ask these side by side. `check` is called while we wait, and raises to give up."""
        names = {token_hex(8): question for question in questions}
        answers: dict[str, Answer] = {}
        with self._translating():
            try:
                for name, question in names.items():
                    self._redis.set(_key(name), question.model_dump_json(), ex=_KEEP_SECONDS)
                remind = 0.0
                while waiting := [name for name in names if name not in answers]:
                    if time.monotonic() >= remind:
                        remind = time.monotonic() + min(self._ledger.lease_seconds, 10)
                        for name in waiting:
                            self._send(name, queue, names[name].name)
                    reply: Any = self._redis.blpop([_key(n, "answer") for n in waiting], 0.2)
                    if reply:
                        answers[reply[0].split(":")[-2]] = _decode(reply[1], kind)
                    else:
                        check()
            finally:  # What nobody waits for is not worked on.
                self._redis.delete(*(_key(n, part) for n in names for part in ("text", "attempts")))
        return [answers[name] for name in names]

    def take(self, name: str) -> Question | None:
        """The question, unless it is gone or another worker has it."""
        with self._translating():
            text: Any = self._redis.get(_key(name))
            if not text or not self._redis.set(
                _key(name, "holder"), 1, nx=True, px=self._ledger.lease_ms
            ):
                return None
            attempts: Any = self._redis.incr(_key(name, "attempts"))
            self._redis.expire(_key(name, "attempts"), _KEEP_SECONDS)
        if attempts > _MAX_ATTEMPTS:
            lost = f"The request lost its worker {_MAX_ATTEMPTS} times. Look at the workers' logs."
            self.answer(name, JobFailed(lost))
            return None
        return _QUESTION.validate_json(text)

    def renew(self, name: str) -> None:
        with self._translating():
            self._redis.pexpire(_key(name, "holder"), self._ledger.lease_ms)

    def answer(self, name: str, answer: Message | ShardmillError) -> None:
        if isinstance(answer, Message):
            reply = f"answer {answer.model_dump_json()}"
        else:
            reply = f"{'refused' if isinstance(answer, UsageError) else 'failed'} {answer}"
        with self._translating(), self._redis.pipeline() as pipeline:
            pipeline.delete(_key(name), _key(name, "holder"))
            pipeline.rpush(_key(name, "answer"), printable(reply))
            pipeline.expire(_key(name, "answer"), _KEEP_SECONDS)
            pipeline.execute()

    def _send(self, name: str, queue: str, label: str) -> None:
        is_open = self._redis.expire(_key(name), _KEEP_SECONDS)
        if not is_open and not self._redis.exists(_key(name, "answer")):
            raise JobFailed("The broker lost the request. Try again.")
        if is_open and not self._redis.exists(_key(name, "holder")):
            app.send(self._ledger.app, app.ANSWER, {"question": name}, queue=queue, name=label)


def _key(name: str, part: str = "text") -> str:
    return f"{KEY_PREFIX}question:{name}:{part}"


def _decode(reply: str, kind: type[Answer]) -> Answer:
    outcome, _, text = reply.partition(" ")
    if outcome != "answer":
        raise (UsageError if outcome == "refused" else JobFailed)(text)
    return kind.model_validate_json(text)
