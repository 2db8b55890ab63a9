"""Which function answers which of a client's questions."""

from shardmill.broker.jobs import Message
from shardmill.broker.questions import (
    ErrorsQuestion,
    EstimateQuestion,
    Question,
    RowsQuestion,
    RunQuestion,
)
from shardmill.tasks.rows.estimate import measure
from shardmill.tasks.rows.inline import run_inline
from shardmill.tasks.rows.paging import page_of_errors, page_of_rows


def answer(question: Question) -> Message:
    match question:
        case RowsQuestion():
            return page_of_rows(question)
        case ErrorsQuestion():
            return page_of_errors(question)
        case RunQuestion():
            return run_inline(question)
        case EstimateQuestion():
            return measure(question)
