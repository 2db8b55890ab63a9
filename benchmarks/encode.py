"""Run encode beside tokenizers, tiktoken and gigatoken, check the ids, and check --estimate."""

import hashlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import click
from measure import SHARDMILL, Command, Contender, keep_to_cores, run_once, side_by_side


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--cores", default=2, show_default=True)
@click.option("--runs", default=3, show_default=True, help="Timed runs. tokenizers gets one.")
def main(corpus: Path, cores: int, runs: int) -> None:
    keep_to_cores(cores)
    files = sorted(corpus.glob("*.jsonl"))
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        tokenizer, out = scratch / "tokenizer/tokenizer.json", scratch / "ours"
        run_once([SHARDMILL, "train-bpe", *files, "-o", tokenizer.parent])
        ours: Command = [SHARDMILL, "encode", *files, "--tokenizer", tokenizer, "--format=megatron"]
        contenders = {
            "shardmill": Contender([*ours, "-o", out, "--overwrite"], runs, is_family=True)
        }
        peers = {"gigatoken": runs, "tiktoken": runs, "tokenizers": 1}
        script = Path(__file__).with_name("encode_peers.py")
        for peer, times in peers.items():
            command: Command = [sys.executable, script, peer, tokenizer, scratch / peer, *files]
            contenders[f"{peer} {version(peer)}"] = Contender(command, times)
        side_by_side(contenders)

        real = contenders["shardmill"].median
        for _ in range(runs):
            said = subprocess.check_output([*ours, "--estimate"], text=True)
            [(minutes, seconds)] = re.findall(r"time +(?:(\d+) min )?([\d.]+) s", said)
            expected = 60 * int(minutes or 0) + float(seconds)
            print(f"--estimate said {expected:.1f} s, {expected / real - 1:+.0%} of the median.")

        digest = _digest(sorted(out.glob("*.bin")))
        if differing := [peer for peer in peers if _digest([scratch / peer]) != digest]:
            raise SystemExit(f"The ids differ from those of {', '.join(differing)}.")
        print("All ids are identical.")


def _digest(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        digest.update(path.read_bytes())
    return digest.hexdigest()


if __name__ == "__main__":
    main()
