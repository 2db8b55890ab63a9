from math import inf

import pytest

from shardmill.broker.ledger.status import Capacity
from shardmill.client import JobFailed
from shardmill.tasks.jobs.bpe.sharing import team_sizes

GB, MILLION = 10**9, 10**6


@pytest.mark.parametrize(
    ("cells", "workers", "wanted", "per_process", "best_and_least"),
    [
        (1000, [Capacity(8, 16 * GB)], None, inf, (1, 1)),
        (4 * MILLION, [Capacity(2, 16 * GB)], None, inf, (2, 1)),
        (4 * MILLION, [Capacity(2, 16 * GB)], 4, inf, (2, 2)),
        (200 * MILLION, [Capacity(1, 16 * GB)] * 16, None, inf, (8, 4)),
        (200 * MILLION, [Capacity(1, 4 * GB)] * 16, None, inf, (16, 16)),
        (MILLION // 4, [Capacity(4, 16 * GB)], None, 85 * MILLION, (3, 3)),
    ],
)
def test_the_team_fits_the_words_and_the_workers(
    cells, workers, wanted, per_process, best_and_least
):
    assert team_sizes([cells] * 16, 16_000, workers, wanted, per_process) == best_and_least


def test_more_slots_on_one_machine_add_no_memory():
    with pytest.raises(JobFailed, match=r"does not fit.*Give larger workers"):
        team_sizes([200 * MILLION] * 16, 16_000, [Capacity(16, 16 * GB)], None, inf)
