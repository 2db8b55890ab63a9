"""The queues, and the groups that workers serve them in."""

from collections.abc import Iterable

from shardmill.broker.errors import UsageError

#: Starts every Redis key of ours, Celery's too, so the server can be shared with other apps.
KEY_PREFIX = "shardmill:"

#: Pages out rows. Every worker serves it, beside its bulk slots.
CONTROL = "control"

GROUPS = {"cpu": ("bpe", "annotate"), "gpu": ("generate", "qa", "classify")}
BULK_QUEUES = tuple(queue for queues in GROUPS.values() for queue in queues)


def control_of(queue: str) -> str:
    """Plans and finishes a queue's jobs. Only that queue's workers have the libraries for it."""
    return f"{CONTROL}.{queue}"


def run_list_of(queue: str) -> str:
    """Where the requests of `run` wait. They do not go through Celery, whose slots may be busy."""
    return f"{KEY_PREFIX}run:{queue}"


def served_with(queue: str) -> str:
    """The queue that a user names to get a worker for this one."""
    return queue.removeprefix(f"{CONTROL}.")


def extra_of(queue: str) -> str:
    """What a worker must have installed to serve it."""
    return "neural" if queue in GROUPS["gpu"] else queue


def how_to_serve(queue: str) -> str:
    """The command that starts a worker for it."""
    return "shardmill worker" + " --queues gpu" * (queue in GROUPS["gpu"])


def expand(names: Iterable[str]) -> list[str]:
    """Turn names of groups and of queues into queues."""
    queues = [queue for name in names for queue in GROUPS.get(name, (name,))]
    for queue in queues:
        if queue not in BULK_QUEUES:
            choices = ", ".join([*GROUPS, *BULK_QUEUES])
            raise UsageError(f'There is no queue "{queue}". Choose among: {choices}.')
    return list(dict.fromkeys(queues))
