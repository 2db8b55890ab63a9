"""Word an error in a worker so that the job's user can act on it."""

import logging

from shardmill.broker.errors import JobFailed, ShardmillError
from shardmill.broker.wording import this_worker
from shardmill.tasks.storage.faults import (
    StorageError,
    describe,
    errno_name,
    may_pass,
)

log = logging.getLogger(__name__)


def as_failure(error: Exception, what: str, advice: str = "") -> ShardmillError:
    """Return the error for the user when `what`, such as "The count stage", has failed."""
    if isinstance(error, ShardmillError) and not isinstance(error, StorageError):
        return error
    is_expected = isinstance(error, MemoryError | StorageError) or errno_name(error)
    if not (is_expected or may_pass(error)):
        log.error("%s failed.", what, exc_info=error)
    return JobFailed(f"{what} failed on {this_worker()} ({describe(error)}).{advice}")
