"""Run a job's function in this process, as a worker does, and time sides in turns."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import Any

from shardmill.client import RecordSpec
from shardmill.tasks.api import Record, batches
from shardmill.tasks.api.registry import record_job_type_of
from shardmill.workers.devices import find_devices

DEVICE = find_devices(None, None)[0]
os.environ.update(DEVICE.environment())

Fields = Mapping[str, Any]
Side = Callable[[Sequence[Any]], Sequence[Any]]


def job_function(spec: RecordSpec[Any]) -> Side:
    """Return a function from records' fields to their rows, or their errors."""
    job_type = record_job_type_of(spec)
    function = job_type.load(spec, job_type.resolve(spec, print))

    def rows(given: Sequence[Fields]) -> list[Any]:
        texts = [each.get("text") or each.get("context") or "" for each in given]
        records = (
            Record(0, 1, text, dict(own), len(text)) for text, own in zip(texts, given, strict=True)
        )
        own = (
            [r for r in batch if isinstance(r, Record)]
            for batch in batches(records, job_type.batch)
        )
        return [row for batch in own if batch for row in function(batch)]

    return rows


def compare(
    title: str, sides: Mapping[str, Side], inputs: Sequence[Any], runs: int, warm_up: Sequence[Any]
) -> dict[str, Sequence[Any]]:
    """Print each side's median time over the first's. Return what each gave."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    results = {name: side(warm_up) for name, side in sides.items()}
    for _ in range(runs):
        for name, side in sides.items():
            started = time.perf_counter()
            results[name] = side(inputs)
            seconds[name].append(time.perf_counter() - started)
    ours = median(next(iter(seconds.values())))
    for name, own in seconds.items():
        print(f"| {title} | {name} | {median(own):.2f} s | {median(own) / ours:.2f} |", flush=True)
    return results
