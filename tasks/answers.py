"""Answer the questions that a worker has taken."""

from collections.abc import Iterator, Mapping
from functools import partial
from threading import Event

from shardmill.broker.errors import JobFailed, ShardmillError
from shardmill.broker.inbox import Inbox
from shardmill.broker.jobs import Message
from shardmill.broker.ledger import Ledger
from shardmill.broker.questions import (
    Changes,
    ErrorsQuestion,
    EstimateQuestion,
    Question,
    RowsQuestion,
    RunQuestion,
    SameJobQuestion,
    UploadQuestion,
)
from shardmill.tasks.failures import as_failure
from shardmill.tasks.heartbeat import heartbeat
from shardmill.tasks.kinds import Notify
from shardmill.tasks.pulse import listening
from shardmill.tasks.rows.estimate import measure
from shardmill.tasks.rows.inline import lane_of
from shardmill.tasks.rows.paging import page_of_errors, page_of_rows
from shardmill.tasks.starting import changes_since_running
from shardmill.tasks.uploads import store_upload


def answer_all(inbox: Inbox, questions: Mapping[str, Question]) -> bool:
    """One question, or several of one lane. The work stops once nobody waits for it."""
    names, unanswered, is_given_up = list(questions), set(questions), Event()

    def renew() -> None:
        if not inbox.renew(names):
            is_given_up.set()

    def notify(text: str) -> None:
        for name in unanswered:
            inbox.notify(name, text)

    def go_on(share: float) -> None:
        if is_given_up.is_set():
            raise JobFailed("Nobody waits for the answer.")

    try:
        with heartbeat(renew, stand_in=partial(_hold, names)), listening(go_on):
            for number, answer in _answers(list(questions.values()), notify):
                inbox.answer(names[number], answer)
                unanswered.remove(names[number])
    except Exception as error:
        failure = as_failure(error, "The request")
        for name in unanswered:
            inbox.answer(name, failure)
    return not unanswered


def _hold(names: list[str], ledger: Ledger) -> None:
    Inbox(ledger).renew(names)


def _answers(
    questions: list[Question], notify: Notify
) -> Iterator[tuple[int, Message | ShardmillError]]:
    match question := questions[0]:
        case RunQuestion():
            contents = [each.content for each in questions if isinstance(each, RunQuestion)]
            yield from lane_of(question).answers(contents, notify)
        case RowsQuestion():
            yield 0, page_of_rows(question)
        case ErrorsQuestion():
            yield 0, page_of_errors(question)
        case EstimateQuestion():
            yield 0, measure(question, notify)
        case SameJobQuestion():
            yield 0, Changes(changes=changes_since_running(question.request))
        case UploadQuestion():
            store_upload(question)
            yield 0, Message()
