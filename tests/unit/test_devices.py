import platform
import weakref

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from shardmill.client import Overloaded, UsageError
from shardmill.tasks.jobs.neural.models.batches import in_batches
from shardmill.tasks.jobs.neural.models.cache import ModelCache
from shardmill.tasks.jobs.neural.models.memory import give_back_memory
from shardmill.workers import devices
from shardmill.workers.devices import Gpu, assign
from shardmill.workers.pools import pools_for

NEW, OLD = Gpu("cuda", "H100", 80 << 30, True), Gpu("cuda", "T4", 16 << 30, False)


@pytest.mark.parametrize(("visible", "pins"), [(None, ["0", "1"]), ("5, GPU-ab", ["5", "GPU-ab"])])
def test_each_gpu_gets_one_process_pinned_to_it(monkeypatch, visible, pins):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
    *pools, _ = pools_for(["qa", "classify"], 8, assign([NEW, OLD], "auto", None))
    assert [pool.slots for pool in pools] == [1, 1]
    assert [pool.device.environment()["CUDA_VISIBLE_DEVICES"] for pool in pools] == pins
    assert [pool.device.has_bfloat16 for pool in pools] == [True, False]


def test_without_a_gpu():
    assert [device.name for device in assign([], "auto", None)] == [
        "the CPU, since no GPU was found"
    ]
    assert [device.kind for device in assign([NEW], "cpu", None)] == ["cpu"]
    with pytest.raises(UsageError, match="no cuda device"):
        assign([], "cuda", None)


def test_the_model_used_longest_ago_leaves_first_and_one_in_use_never():
    cache, alive = ModelCache(10), weakref.WeakValueDictionary()

    def use(name, size=4):
        return cache.using(name, size, lambda: alive.setdefault(name, torch.zeros(1)))

    for name in "abac":
        with use(name):
            pass
    assert set(alive) == {"a", "c"}
    with use("a"):
        with pytest.raises(Overloaded, match="does not fit"), use("d", 7):
            pass
        with use("c"), use("a"):
            pass
        with use("e", 6):
            assert set(alive) == {"a", "e"}


@given(lengths=st.lists(st.integers(1, 50)), budget=st.integers(1, 200), memory=st.integers(1, 100))
def test_batches_keep_to_their_budget_and_only_what_cannot_fit_alone_fails(
    device, lengths, budget, memory
):
    def work(batch):
        assert len(batch) == 1 or len(batch) * max(batch) <= budget
        if len(batch) * max(batch) > memory:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return [-length for length in batch]

    results = in_batches(lengths, lengths, work, budget)
    assert [None if isinstance(r, ValueError) else -r for r in results] == [
        length if length <= memory else None for length in lengths
    ]


@pytest.mark.parametrize(
    ("available", "cause"),
    [
        ("warnings.warn('CUDA initialization: The driver is too old.')", "The driver is too old"),
        ("True", "no kernel image is available"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_an_error(tmp_path, monkeypatch, available, cause):
    (tmp_path / "torch.py").write_text(f"""
import warnings
from types import SimpleNamespace as Names
backends = Names(mps=Names(is_available=lambda: False))
cuda = Names(is_available=lambda: {available}, device_count=lambda: 1)
def ones(*size, device):
    raise RuntimeError("CUDA error: no kernel image is available\\nAdvice on debugging.")
""")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(devices, "version", lambda name: "2.13.0")
    with pytest.raises(UsageError, match=f"{cause}.*--device cpu"):
        devices.find_devices("auto", None)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Other allocators do so unasked.")
def test_memory_that_was_freed_in_the_middle_of_the_heap_goes_back():
    blocks = [b"1" * 100_000 for _ in range(2000)]  # Too small to be mapped by themselves.
    del blocks[:-1]
    before = psutil.Process().memory_info().rss
    give_back_memory()
    assert before - psutil.Process().memory_info().rss > 100e6
