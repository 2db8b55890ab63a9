"""generate --endpoint against a scripted server: its requests a second beside the peers', how full
it keeps 256 slots, and what it asks twice after kill -9.

With --datatrove, that Python's datatrove runs too. It needs its "inference" extra.
"""

import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from urllib.request import urlopen

import click
import psutil
from measure import SHARDMILL, Command, run_once

_RECORDS, _SHARDS, _SLOTS, _SECONDS = 20_000, 40, 256, (0.1, 5)
_HERE = Path(__file__).parent


@click.command(help=__doc__)
@click.option("--datatrove", metavar="PYTHON", type=click.Path(exists=True, dir_okay=False))
@click.option("--runs", default=3, show_default=True)
@click.option("--only", type=click.Choice(["rate", "slots", "kill"]))
def main(datatrove: str | None, runs: int, only: str | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        inputs, out = Path(folder, "in"), Path(folder, "out")
        _write_records(inputs)
        if only in (None, "rate"):
            with _server(0, 0) as url:
                _compare_rates(_sides(url, inputs, out, datatrove, (16, 128)), url, out, runs)
        if only in (None, "slots"):
            with _server(*_SECONDS) as url:
                sides = _sides(url, inputs, out, datatrove, (500,))
                for name in (name for name in sides if "openai" not in name):
                    figures = _run(sides[name], url, out)
                    print(f"{name}: {figures['full']:.1%} full, in {figures['seconds']:.1f} s.")
        if only in (None, "kill"):
            with _server(*_SECONDS) as url:
                _kill_and_resume(_sides(url, inputs, out, None, ())["Shardmill"], url, out)


def _write_records(inputs: Path) -> None:
    inputs.mkdir()
    for shard in range(_SHARDS):
        numbers = range(shard, _RECORDS, _SHARDS)
        records = (
            {"id": f"{n:05}", "text": f"Record {n:05}. " + "Say more. " * 20} for n in numbers
        )
        (inputs / f"{shard:02}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))


@contextmanager
def _server(shortest: float, longest: float) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = map(str, (_HERE / "endpoint_server.py", port, _SLOTS, shortest, longest))
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout and server.stdout.readline()
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def _sides(
    url: str, inputs: Path, out: Path, datatrove: str | None, concurrencies: tuple[int, ...]
) -> dict[str, Command]:
    one_file = int(1.5 * next(inputs.iterdir()).stat().st_size)
    ours: Command = [SHARDMILL, "generate", inputs, "-o", out, "--endpoint", url]
    sides: dict[str, Command] = {"Shardmill": [*ours, "--shard-size", str(one_file)]}
    peers = {"openai": (sys.executable, "httpx"), "openai on aiohttp": (sys.executable, "aiohttp")}
    peers |= {"datatrove": (datatrove, "datatrove")} if datatrove else {}
    for name, (python, peer) in peers.items():
        for count in concurrencies:
            arguments: Command = [_HERE / "endpoint_peers.py", peer, url, str(count), inputs, out]
            sides[f"{name}, {count} at once"] = [python, *arguments]
    return sides


def _figures(url: str) -> dict[str, float]:
    with urlopen(url.replace("/v1", "/figures")) as reply:
        return dict(json.load(reply))


def _run(command: Command, url: str, out: Path) -> dict[str, float]:
    shutil.rmtree(out, ignore_errors=True)
    whole, _ = run_once(command)
    if (figures := _figures(url))["requests"] != _RECORDS:
        raise SystemExit(f"{command} made {figures['requests']} requests.")
    return figures | {"whole": whole}


def _compare_rates(sides: dict[str, Command], url: str, out: Path, runs: int) -> None:
    turns = [{name: _run(side, url, out) for name, side in sides.items()} for _ in range(runs)]
    rates = {name: _RECORDS / median(turn[name]["seconds"] for turn in turns) for name in sides}
    print("| | Requests a second | Ours / theirs | Whole command |\n" + "| --- " * 4 + "|")
    for name, rate in rates.items():
        whole = median(turn[name]["whole"] for turn in turns)
        print(f"| {name} | {rate:,.0f} | {rates['Shardmill'] / rate:.2f} | {whole:.1f} s |")


def _kill_and_resume(command: Command, url: str, out: Path) -> None:
    shutil.rmtree(out, ignore_errors=True)
    with psutil.Popen(command, stderr=subprocess.DEVNULL) as job:
        while len(list(out.glob("part-*"))) < _SHARDS // 2:
            time.sleep(0.1)
        family = [job, *job.children(recursive=True)]
        for process in family:
            process.suspend()
        before = _figures(url)
        for process in family:
            process.kill()
    run_once(command)
    repeated = before["requests"] + _figures(url)["requests"] - _RECORDS
    two_seconds = 2 * (before["requests"] - before["in_flight"]) / before["seconds"]
    print(
        f"After kill -9, {repeated} requests came twice. {before['in_flight']} were in flight, "
        f"and two seconds' worth are {two_seconds:.0f}."
    )


if __name__ == "__main__":
    main()
