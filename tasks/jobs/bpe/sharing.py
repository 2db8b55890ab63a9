"""How many workers share the merge."""

import resource
from collections.abc import Sequence
from math import inf

import psutil
from rich.filesize import decimal

from shardmill.tasks.api import Capacity, JobFailed
from shardmill.tasks.jobs.bpe.kernels.merge import MAX_CELLS

# A cell and two places in lists; a partition while it is read; a token with its pairs; the rest.
_BYTES_PER_CELL, _BYTES_PER_CELL_READ, _BYTES_PER_TOKEN, _BYTES_BESIDES = 12, 4, 2000, 32 << 20
_USABLE = 0.9  # Of a worker's memory.
# For speed alone: a member should get this many cells, and each adds to what all must settle.
_CELLS_WORTH_A_MEMBER, _MOST_FOR_SPEED = 8_000_000, 8


def team_sizes(
    cells: Sequence[int],
    tokens: int,
    workers: Sequence[Capacity],
    wanted: int | None,
    per_process: float,
) -> tuple[int, int]:
    """Return the best number of members, and the least that fits.

    `cells` are those of each partition.
    """
    most = max(min(sum(worker.slots for worker in workers), len(cells)), 1)

    def need(members: int) -> float:
        own = max(sum(cells[rank::members]) for rank in range(members))
        fixed = _BYTES_PER_CELL_READ * max(cells) + _BYTES_PER_TOKEN * tokens + _BYTES_BESIDES
        return _BYTES_PER_CELL * own + fixed if own < MAX_CELLS else inf

    def room(members: int) -> float:
        """Return the memory for one member.

        At worst a worker gets as many members as it has slots.
        """
        shares = (_USABLE * worker.memory / min(members, worker.slots) for worker in workers)
        return min([per_process, *shares])

    allowed = [min(wanted, most)] if wanted else range(1, most + 1)
    if not (fitting := [members for members in allowed if need(members) <= room(members)]):
        members = allowed[-1]
        needed = (
            f"{decimal(int(need(members)))} each"
            if need(members) < inf
            else "over 4 GB of words each"
        )
        if members == len(cells):
            remedy = (
                "Give larger workers, or divide the words further: --overwrite --merge-workers N."
            )
        elif wanted:
            remedy = "Start more workers or larger ones, raise --merge-workers."
        else:
            remedy = "Start more workers or larger ones."
        raise JobFailed(
            f"The merge does not fit: with {members} of them, its workers need {needed}, and the "
            f"smallest has {decimal(int(room(members)))}. {remedy} The counts are kept for the "
            "next run. Or train on a part of the corpus, with --sample."
        )
    for_speed = min(sum(cells) // _CELLS_WORTH_A_MEMBER, _MOST_FOR_SPEED)
    return max(
        [members for members in fitting if members <= for_speed], default=fitting[0]
    ), fitting[0]


def room_in_this_process() -> float:
    """Return what is left of a limit such as `ulimit -v` or `-d`.

    Other workers are taken to be alike.
    """
    used = psutil.Process().memory_info()
    limits = {resource.RLIMIT_AS: used.vms, resource.RLIMIT_DATA: getattr(used, "data", 0)}
    found = ((resource.getrlimit(name)[0], taken) for name, taken in limits.items())
    return min(
        (max(limit - taken, 0) for limit, taken in found if limit != resource.RLIM_INFINITY),
        default=inf,
    )
