"""Every error that Shardmill raises. Each message is one line, and says what to do.

ShardmillError
├── UsageError      the request cannot be carried out as it was given
├── JobFailed       the job stopped before it was done
│   └── JobCancelled
├── RecordFailed    a record of `Client.run` failed
├── NoWorker        no worker is there to reply
├── Overloaded      too many requests wait already
├── JobNotFound     the broker does not know the job
├── WaitTimeout     the job or the request still runs
└── BrokerError     the broker cannot be reached or started
"""


class ShardmillError(Exception):
    """The base of every error that Shardmill raises."""


class UsageError(ShardmillError):
    """The request cannot be carried out as it was given: its inputs, output, spec or settings."""


class JobFailed(ShardmillError):
    """The job stopped before it was done. Submitting it again resumes it."""


class JobCancelled(JobFailed):
    """Somebody cancelled the job."""


class RecordFailed(ShardmillError):
    """A record that was given to `Client.run` failed."""


class NoWorker(ShardmillError):
    """A request needs a reply now, and no worker serves its queue."""


class Overloaded(ShardmillError):
    """The workers are too far behind to take another request. Try again later."""


class JobNotFound(ShardmillError):
    """The broker does not know the job: it lost its data, or the job ended long ago."""


class WaitTimeout(ShardmillError, TimeoutError):
    """The time to wait is over, and the job still runs."""


class BrokerError(ShardmillError):
    """The broker cannot be reached or started."""
