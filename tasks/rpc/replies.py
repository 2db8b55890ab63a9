"""Reply to the requests that a worker has taken."""

from collections.abc import Iterator, Mapping
from functools import partial
from threading import Event

from shardmill.broker.errors import JobFailed, ShardmillError
from shardmill.broker.ledger.ledger import Ledger
from shardmill.broker.messages import Message
from shardmill.broker.rpc.inbox import Inbox
from shardmill.broker.rpc.requests import (
    Changes,
    ErrorsRequest,
    EstimateRequest,
    RowsRequest,
    RpcRequest,
    RunRequest,
    SameJobRequest,
    UploadRequest,
)
from shardmill.tasks.api.checkpoints import listening
from shardmill.tasks.api.job_type import Notify
from shardmill.tasks.lifecycle.comparing import changes_since_running
from shardmill.tasks.rpc.estimate import measure
from shardmill.tasks.rpc.paging import page_of_errors, page_of_rows
from shardmill.tasks.rpc.run import batcher_of
from shardmill.tasks.rpc.uploads import store_upload
from shardmill.tasks.runtime.failures import as_failure
from shardmill.tasks.runtime.heartbeat import heartbeat


def reply_to_all(inbox: Inbox, requests: Mapping[str, RpcRequest]) -> bool:
    """Reply to one request, or to several with one spec.

    The work stops once nobody waits for it.
    """
    names, pending, is_given_up = list(requests), set(requests), Event()

    def renew() -> None:
        if not inbox.renew(names):
            is_given_up.set()

    def notify(text: str) -> None:
        for name in pending:
            inbox.notify(name, text)

    def go_on(share: float) -> None:
        if is_given_up.is_set():
            raise JobFailed("Nobody waits for the reply.")

    try:
        with heartbeat(renew, stand_in=partial(_hold, names)), listening(go_on):
            for number, reply in _replies(list(requests.values()), notify):
                inbox.reply(names[number], reply)
                pending.remove(names[number])
    except Exception as error:
        failure = as_failure(error, "The request")
        for name in pending:
            inbox.reply(name, failure)
    return not pending


def _hold(names: list[str], ledger: Ledger) -> None:
    Inbox(ledger).renew(names)


def _replies(
    requests: list[RpcRequest], notify: Notify
) -> Iterator[tuple[int, Message | ShardmillError]]:
    match request := requests[0]:
        case RunRequest():
            runs = [each for each in requests if isinstance(each, RunRequest)]
            yield from batcher_of(request).replies(runs, notify)
        case RowsRequest():
            yield 0, page_of_rows(request)
        case ErrorsRequest():
            yield 0, page_of_errors(request)
        case EstimateRequest():
            yield 0, measure(request, notify)
        case SameJobRequest(request=job_request):
            yield 0, Changes(changes=changes_since_running(job_request))
        case UploadRequest():
            store_upload(request)
            yield 0, Message()
