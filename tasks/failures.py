"""From any error in a worker to one that its user can act on."""

import logging
import socket

from shardmill.broker.errors import JobFailed, ShardmillError

log = logging.getLogger(__name__)


def as_failure(error: Exception, what: str, advice: str = "") -> ShardmillError:
    if isinstance(error, ShardmillError):
        return error
    if isinstance(error, MemoryError):
        cause = "it ran out of memory"
    elif isinstance(error, OSError) and error.strerror:
        cause = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    else:
        log.error("%s failed.", what, exc_info=error)
        cause = " ".join(f"{type(error).__name__}: {error}".split())
    return JobFailed(f"{what} failed on the host {socket.gethostname()} ({cause}).{advice}")
