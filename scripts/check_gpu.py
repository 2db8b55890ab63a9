"""Run each job in float32 on the CPU and on the device, compare the rows, and time a larger job."""

import math
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any

import click

from shardmill import client
from shardmill.client import Client, RecordSpec

_SPECS: list[RecordSpec[Any]] = [
    client.Sentiment(),
    client.Classify(labels=("travel", "food", "work")),
    client.Embed(),
    client.Ner(engine="transformers"),
    client.Qa(question="Who travelled?"),
    client.Generate(max_new_tokens=32),
    client.Translate(source="en", target="de"),
    client.Summarize(method="abstractive", max_new_tokens=32),
    client.Transcribe(),
]
_TEXTS = [
    f"{name} travelled to {city} in {month}, and stayed for {days} days. The hotel was {verdict}, "
    "and the train back was three hours late because of a storm."
    for days, month, verdict, name, city in product(
        range(2, 60),
        ("March", "June", "October"),
        ("excellent", "noisy and dirty"),
        ("Ada Lovelace", "Marie Curie", "Alan Turing", "Niels Bohr"),
        ("Paris", "Lisbon", "Cairo", "Osaka", "Lima"),
    )
]
_COMPARED = 4


@click.command(help=__doc__)
@click.option("--device", default="cuda", type=click.Choice(["cuda", "mps", "cpu"]))
@click.option("--records", default=4096, show_default=True, help="For the throughput.")
@click.option("--job", "jobs", multiple=True, help="Check only this one. Repeat it for more.")
@click.option("--audio", type=click.Path(exists=True, path_type=Path), help="Speech to transcribe.")
def main(device: Any, records: int, jobs: list[str], audio: Path | None) -> None:
    differing = []
    print("| Job | Rows as on the CPU | Records a second | GPU busy |\n" + "| --- " * 4 + "|")
    with Client.local(device="cpu") as cpu, Client.local(device=device) as gpu:
        for spec in (spec for spec in _SPECS if not jobs or spec.job in jobs):
            if spec.job == "transcribe" and not audio:
                print("| transcribe | not run: give --audio | | |")
                continue
            given: list[dict[str, Any]] = [{"text": text} for text in _TEXTS[:records]]
            if spec.job == "transcribe" and audio:
                given = [{"audio": audio.read_bytes()}] * max(records // 64, 1)
            exact = spec.model_copy(update={"precision": "float32"})
            rows = [
                [row.model_dump() for row in mill.run(exact, given[:_COMPARED])]
                for mill in (cpu, gpu)
            ]
            if not (is_same := _agree(*rows)):
                differing.append(spec.job)
            rate, busy = _throughput(gpu, spec, given, device)
            print(
                f"| {spec.job} | {'yes' if is_same else 'NO'} | {rate:,.1f} | {busy} |", flush=True
            )
    if differing:
        raise SystemExit(f"The rows differ: {', '.join(differing)}.")


def _agree(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, abs_tol=2e-3)
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return _agree(list(ours.items()), list(theirs.items()))
    if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
        return len(ours) == len(theirs) and all(map(_agree, ours, theirs))
    return bool(ours == theirs)


def _throughput(
    mill: Client, spec: RecordSpec[Any], records: list[dict[str, Any]], device: str
) -> tuple[float, str]:
    mill.run(spec, records[:1])  # It loads the model in its default precision.
    with tempfile.TemporaryDirectory() as folder, _utilization(device) as shares:
        started = time.perf_counter()
        mill.submit(spec, records, output=folder).wait()
        rate = len(records) / (time.perf_counter() - started)
    return rate, f"{mean(shares):.0f}%" if shares else "not measured"


@contextmanager
def _utilization(device: str) -> Iterator[list[int]]:
    """Give a list that, after the block, has nvidia-smi's samples of all GPUs."""
    shares: list[int] = []
    if device != "cuda":
        yield shares
        return
    query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100"]
    with subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True) as sampler:
        try:
            yield shares
        finally:
            sampler.terminate()
        shares += [int(line) for line in sampler.communicate()[0].split() if line.isdigit()]


if __name__ == "__main__":
    main()
