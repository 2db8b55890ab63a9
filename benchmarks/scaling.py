"""Run each job on a fifth of a corpus and on ten times that, as many files or as one."""

import tempfile
from itertools import chain, islice
from pathlib import Path

import click
import pyarrow
from measure import SHARDMILL, Command, family_peaks, keep_to_cores, run_once


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--cores", default=2, show_default=True)
def main(corpus: Path, cores: int) -> None:
    keep_to_cores(cores)
    files = sorted(corpus.glob("*.jsonl"))
    lines = chain.from_iterable(path.read_bytes().splitlines(keepends=True) for path in files)
    fifth = b"".join(islice(lines, 0, None, 5))
    packed = pyarrow.compress(fifth, "zstd", asbytes=True)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        shapes = {
            "many files": ("jsonl", fifth),
            "one file": ("jsonl", fifth),
            "one .zst": ("jsonl.zst", packed),
        }
        for shape, (suffix, content) in shapes.items():
            for times in (1, 10):
                (source := scratch / shape / str(times)).mkdir(parents=True)
                for copy in range(times):
                    with (source / f"{copy if shape == 'many files' else 0}.{suffix}").open(
                        "ab"
                    ) as file:
                        file.write(content)
        run_once([SHARDMILL, "train-bpe", scratch / "one file/1", "-o", scratch / "tokenizer"])
        jobs: dict[str, Command] = {
            "train-bpe": [],
            "encode": ["--tokenizer", scratch / "tokenizer", "--format=megatron"],
        }
        print(f"From {len(fifth) / 1e6:.0f} MB to ten times that.")
        print("| Job | Input | Time | Ratio | Largest process | Ratio |\n" + "| --- " * 6 + "|")
        for job, options in jobs.items():
            for shape in shapes:
                command: Command = [SHARDMILL, job, "-o", scratch / "out", "--overwrite", *options]
                sources = [scratch / shape / times for times in ("1", "10")]
                small, large = (family_peaks([*command, each])[1] / 1e6 for each in sources)
                short, long = (run_once([*command, each])[0] for each in sources)
                print(
                    f"| {job} | {shape} | {short:.1f} s to {long:.1f} s | {long / short:.1f} "
                    f"| {small:.0f} MB to {large:.0f} MB | {large / small:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
