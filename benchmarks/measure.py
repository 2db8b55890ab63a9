"""Measure whole commands: their time, and their processes' memory. Linux only."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

Command = Sequence[str | Path]

SHARDMILL = Path(sys.executable).with_name("shardmill")


@dataclass
class Contender:
    command: Command
    runs: int
    #: Whether it starts other processes, whose memory counts too.
    is_family: bool = False
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def keep_to_cores(cores: int) -> None:
    """Confine this process, and all that it starts."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])


def run_once(command: Command) -> tuple[float, int]:
    """Its time, and the peak resident set of its first process."""
    for path in (part for part in command if isinstance(part, Path) and part.is_file()):
        with path.open("rb") as file:  # So that no side waits for the disk.
            while file.read(1 << 20):
                pass
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{command[0]} failed:\n{log.read()}")
    return seconds, usage.ru_maxrss * 1024


def family_peaks(command: Command) -> tuple[int, int]:
    """The peak memory of all its processes together, and of the largest one.

    The first adds proportional set sizes, which count a shared page once. Sampling takes a share
    of the cores, so such a run is not timed.
    """
    together = largest = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as root:
        while root.poll() is None:
            with suppress(psutil.Error):  # A process ended just now.
                family = [root, *root.children(recursive=True)]
                memory = [process.memory_full_info() for process in family]
                together = max(together, sum(each.pss for each in memory))
                largest = max(largest, *(each.rss for each in memory))
            time.sleep(0.05)
    if root.returncode:
        raise SystemExit(f"{command[0]} failed with status {root.returncode}.")
    return together, largest


def side_by_side(
    contenders: dict[str, Contender],
    *,
    with_memory: bool = True,
    before_each: Callable[[], None] = lambda: None,
) -> None:
    """Run them in turns, and print a table in which the first is the yardstick."""
    for contender in contenders.values():
        if contender.is_family:
            before_each()
            contender.peak_bytes, _ = family_peaks(contender.command)
    for turn in range(max(contender.runs for contender in contenders.values())):
        for name, contender in contenders.items():
            if turn < contender.runs:
                before_each()
                seconds, peak_bytes = run_once(contender.command)
                contender.seconds.append(seconds)
                print(f"{name}: {seconds:.1f} s", file=sys.stderr, flush=True)
                contender.peak_bytes = max(contender.peak_bytes, peak_bytes)

    yardstick = next(iter(contenders.values())).median
    print("| | Median | Runs | Peak memory | Time / ours |\n" + "| --- " * 5 + "|")
    for name, each in contenders.items():
        runs = ", ".join(f"{seconds:.1f}" for seconds in each.seconds)
        memory, ratio = f"{each.peak_bytes / 1e9:.2f} GB", each.median / yardstick
        memory = memory if with_memory else "not measured"
        print(f"| {name} | {each.median:.1f} s | {runs} | {memory} | {ratio:.2f} |", flush=True)
