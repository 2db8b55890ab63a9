"""Train with 1, 2 and 4 merge workers: the merge's time and memory, and that the files are equal.

A process's merge memory is the peak of its resident set during the merge, less what it had when
the worker started. Then 4 workers lose one in the middle, and run under a cap that stops one alone.
"""

import resource
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

import click
import psutil

from shardmill.client import Client, Job, JobFailed, TrainBpe

_CAP = 500_000_000


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, path_type=Path))
@click.option("--runs", default=5, show_default=True)
def main(corpus: Path, runs: int) -> None:
    with tempfile.TemporaryDirectory() as out:
        files = set()

        def submit(mill: Client, members: int | None) -> Job[Any]:
            spec = TrainBpe(pretokenizer="gpt2", merge_workers=members)
            return mill.submit(spec, corpus, output=out, overwrite=True)

        def finish(job: Job[Any]) -> float:
            job.wait()
            files.add(Path(out, "tokenizer.json").read_bytes())
            return next(stage.seconds for stage in job.status().stages if stage.name == "merge")

        seconds: dict[int, list[float]] = {1: [], 2: []}
        for members in [1, 2] * runs:
            with Client.local() as mill:
                seconds[members].append(finish(submit(mill, members)))
        for members, own in seconds.items():
            print(f"{members}: {median(own):.2f} s ({', '.join(f'{s:.2f}' for s in own)})")

        for members in (1, 2, 4):
            with Client.local(max(members, 2)) as mill:
                job = submit(mill, members)
                print(f"{members}: {_merge_memory(job) / 1e6:.0f} MB in the largest process")
                finish(job)

        with Client.local(4) as mill:
            job = submit(mill, 4)
            while job.status().stage.name != "merge" or job.status().stage.done < 5000:
                time.sleep(0.01)
            max(_workers(), key=lambda process: process.memory_info().rss).kill()
            print(f"With a worker killed, the merge took {finish(job):.1f} s.")
            for process in _workers():
                process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + _CAP,) * 2)
            try:
                finish(submit(mill, 1))
            except JobFailed as error:
                print(f"With {_CAP / 1e6:.0f} MB more for each process, 1 worker: {error}")
            finish(job := submit(mill, None))
            print(f"By default it then took {job.wait().result['merge_workers']} workers.")
        print("All files are the same." if len(files) == 1 else "THE FILES DIFFER.")


def _workers() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def _merge_memory(job: Job[Any]) -> int:
    at_start, peak = dict[psutil.Process, int](), 0
    while (status := job.status()).state == "running":
        for process in _workers():
            with suppress(psutil.Error):
                if not process.children():
                    size = process.memory_info().rss
                    grown = size - at_start.setdefault(process, size)
                    peak = max(peak, grown * (status.stage.name == "merge"))
        time.sleep(0.02)
    return peak


if __name__ == "__main__":
    main()
