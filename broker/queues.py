"""The queues, and the groups that workers serve them in."""

from collections.abc import Iterable

from shardmill.broker.errors import UsageError

#: Starts every Redis key of ours, Celery's too, so the server can be shared with other apps.
KEY_PREFIX = "shardmill:"

#: Plans and finishes jobs. Every worker serves it, beside its bulk slots.
CONTROL = "control"

GROUPS = {"cpu": ("bpe", "annotate"), "gpu": ("generate", "qa", "classify")}
BULK_QUEUES = tuple(queue for queues in GROUPS.values() for queue in queues)


def expand(names: Iterable[str]) -> list[str]:
    """Turn names of groups and of queues into queues."""
    queues = [queue for name in names for queue in GROUPS.get(name, (name,))]
    for queue in queues:
        if queue not in BULK_QUEUES:
            choices = ", ".join([*GROUPS, *BULK_QUEUES])
            raise UsageError(f'There is no queue "{queue}". Choose among: {choices}.')
    return list(dict.fromkeys(queues))
