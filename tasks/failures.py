"""From any error in a worker to one that its user can act on."""

import errno
import logging

from shardmill.broker.errors import JobFailed, ShardmillError
from shardmill.broker.wording import this_worker

log = logging.getLogger(__name__)

_PASSING = {
    *("EAGAIN", "EBUSY", "EDQUOT", "EIO", "EMFILE", "ENFILE", "ENOSPC", "EREMOTEIO", "ESTALE"),
    *("EHOSTDOWN", "EHOSTUNREACH", "ENETDOWN", "ENETUNREACH", "ENOTCONN"),
}
# By name, since the HTTP libraries below fsspec are optional, and their errors no OSErrors.
_CUT_OFF = {
    *("ConnectionError", "TimeoutError", "HTTPClientError", "IncompleteReadError"),
    *("ClientConnectionError", "ClientPayloadError"),
}


def may_pass(error: Exception) -> bool:
    """Whether it is a fault of the storage or the network that may be gone in a while."""
    is_cut_off = any(kind.__name__ in _CUT_OFF for kind in type(error).__mro__)
    return is_cut_off or _code_of(error) in _PASSING


def is_of_the_storage(error: Exception) -> bool:
    """Libraries also raise a bare OSError, for a file whose content is wrong."""
    is_specific = _code_of(error) or isinstance(error, PermissionError | FileNotFoundError)
    return bool(is_specific) or may_pass(error)


def is_locked_out(error: Exception) -> bool:
    return isinstance(error, PermissionError) or _code_of(error) == "EROFS"


def as_failure(error: Exception, what: str, advice: str = "") -> ShardmillError:
    if isinstance(error, ShardmillError):
        return error
    if isinstance(error, MemoryError):
        cause = "it ran out of memory"
    elif isinstance(error, OSError) and error.strerror:
        cause = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    else:
        if not may_pass(error):
            log.error("%s failed.", what, exc_info=error)
        cause = " ".join(f"{type(error).__name__}: {error}".split())
    return JobFailed(f"{what} failed on {this_worker()} ({cause}).{advice}")


def _code_of(error: Exception) -> str | None:
    return errno.errorcode.get(error.errno or 0) if isinstance(error, OSError) else None
