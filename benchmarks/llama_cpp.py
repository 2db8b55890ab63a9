"""Time generate against llama.cpp's SERVER with MODEL, a GGUF file of SmolLM2-135M-Instruct.

Build the server for this CPU. Each side is warm, and gets the same chats. GOLD is as for
neural_quality.py.
"""

import json
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

import click
from gold_files import read_jsonl
from in_process import DEVICE, Side, compare, job_function

from shardmill.client import Generate

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@click.command(help=__doc__)
@click.argument("gold", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("server", type=click.Path(exists=True, dir_okay=False))
@click.argument("model", type=click.Path(exists=True, dir_okay=False))
@click.option("--slots", multiple=True, default=[2, 8, 32], help="The server's, in turn.")
def main(gold: Path, server: str, model: str, slots: list[int]) -> None:
    news = [each["text"] for each in read_jsonl(gold / "ntrex-en-de.jsonl")]
    papers = " ".join(each["text"] for each in read_jsonl(gold / "scitldr.jsonl")[:9])
    system = {"role": "system", "content": " ".join(papers.split()[:640])}
    varied = [
        [_user(" ".join(news[10 * n : 10 * n + 1 + n % 4]) + " Tell me more.")] for n in range(96)
    ]
    shared = [[system, _user(f"Is this about science? {text}")] for text in news[3::20][:48]]
    print("| Work | Side | Time | Time / ours |\n" + "| --- " * 4 + "|")
    for title, chats, tokens in (("varied", varied, 64), ("one system prompt", shared, 16)):
        with ExitStack() as servers:
            sides = {"Shardmill": job_function(Generate(model=_MODEL, max_new_tokens=tokens))}
            for count in slots:
                url = servers.enter_context(_serving(server, model, count))
                sides[f"llama.cpp, {count} slots"] = _client(url, count, tokens)
            records = [{"messages": chat} for chat in chats]
            results = compare(title, sides, records, 1, [{"messages": [_user("Hi")]}])
        for name, rows in results.items():
            read, written = (
                sum(row[f"{kind}_tokens"] for row in rows) for kind in ("prompt", "completion")
            )
            print(f"{name} read {read:,} tokens and wrote {written:,}.")


def _user(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


@contextmanager
def _serving(program: str, model: str, slots: int) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = {"model": model, "host": "127.0.0.1", "port": port, "parallel": slots}
    options |= {"ctx-size": 1024 * slots, "threads": DEVICE.threads}
    arguments = [str(part) for name, value in options.items() for part in (f"--{name}", value)]
    with subprocess.Popen([program, *arguments], stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1/chat/completions"
        finally:
            server.kill()


def _client(url: str, slots: int, tokens: int) -> Side:
    def ask(record: Any) -> Any:
        body = json.dumps({**record, "max_tokens": tokens, "temperature": 0}).encode()
        with urlopen(Request(url, body, {"Content-Type": "application/json"})) as reply:
            return json.load(reply)["usage"]

    def side(records: Sequence[Any]) -> list[Any]:
        with ThreadPoolExecutor(slots) as threads:
            return list(threads.map(ask, records))

    return side


if __name__ == "__main__":
    main()
