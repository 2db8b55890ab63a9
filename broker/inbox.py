"""A worker's side of questions: take them, hold them and answer them. See `lua/question/`."""

from collections.abc import Iterable, Sequence

from shardmill.broker.errors import JobFailed, ShardmillError
from shardmill.broker.jobs import Message
from shardmill.broker.ledger import Ledger
from shardmill.broker.questions import NOTICE, Question, encode_answer, parse_question
from shardmill.broker.queues import run_list_of
from shardmill.broker.wording import printable

_MAX_ATTEMPTS = 3


class Inbox:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._link = ledger, ledger.link

    def next_run(self, queues: Sequence[str], seconds: float) -> tuple[str, str] | None:
        """The queue and the name of a question of `run`, once there is one."""
        lists = {run_list_of(queue): queue for queue in queues}
        found = self._link.pop([*lists], seconds)
        return (lists[found[0]], found[1]) if found else None

    def take(self, name: str, queue: str = "", most: int = 1) -> dict[str, Question]:
        """The question and others of its lane, unless it is gone or another worker has it."""
        found = self._link.run(
            "question/take", name, queue=queue, most=most, lease=self._ledger.lease_ms
        )
        questions = {}
        for each, text, attempts in found:
            try:
                if attempts > _MAX_ATTEMPTS:
                    raise JobFailed(
                        f"The request lost its worker {_MAX_ATTEMPTS} times. "
                        "Look at the workers' logs."
                    )
                questions[each] = parse_question(text)
            except ShardmillError as error:
                self.answer(each, error)
        return questions

    def renew(self, names: Iterable[str]) -> bool:
        """Whether anyone still waits for one of them."""
        return bool(self._link.run("question/renew", names=[*names], lease=self._ledger.lease_ms))

    def notify(self, name: str, text: str) -> None:
        self._link.run("question/notify", name, printable(f"{NOTICE} {text}"))

    def answer(self, name: str, answer: Message | ShardmillError) -> None:
        self._link.run("question/answer", name, encode_answer(answer))
