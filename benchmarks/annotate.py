"""Run tag and ner beside nlp.pipe(n_process=2), on speeches cut into records of 20 sentences."""

import json
import re
import sys
import tempfile
from pathlib import Path

import click
from bpe_peers import texts_of
from measure import SHARDMILL, Command, Contender, family_peaks, keep_to_cores, side_by_side

from shardmill.tasks.jobs.annotate.resolve import find_model


@click.command(help=__doc__)
@click.argument("speeches", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--runs", default=1, show_default=True)
def main(speeches: Path, runs: int) -> None:
    keep_to_cores(2)
    model = find_model("en_core_web_sm", print).folder
    script = Path(__file__).with_name("annotate_peer.py")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        corpus = _cut(speeches, scratch / "corpus.jsonl")
        for job in ("tag", "ner"):
            ours: Command = [SHARDMILL, job, corpus, "-o", scratch / job, "--overwrite"]
            contenders = {f"shardmill {job}": Contender(ours, runs)}
            for batch in ("default", "32"):
                command: Command = [
                    sys.executable,
                    script,
                    job,
                    model,
                    batch,
                    corpus,
                    scratch / batch,
                ]
                contenders[f"nlp.pipe, batch size {batch}"] = Contender(command, runs)
            side_by_side(contenders, with_memory=False)

            parts = sorted((scratch / job).glob("part-*"))
            rows = [line for part in parts for line in part.read_bytes().splitlines()]
            theirs = (scratch / "default").read_bytes().splitlines()
            same = sum(a == b for a, b in zip(rows, theirs, strict=True))
            print(f"{same:,} of {len(rows):,} rows are the same bytes.")
            _, largest = family_peaks([*ours, "--sample", "0.25"])
            print(f"On a quarter of the records, our largest process took {largest / 1e6:.0f} MB.")


def _cut(speeches: Path, corpus: Path) -> Path:
    with corpus.open("w", encoding="utf-8") as lines:
        for number, text in enumerate(texts_of(sorted(speeches.glob("*.jsonl")))):
            sentences = re.split(r"(?<=[.?!])\s+", text)
            for at in range(0, len(sentences), 20):
                record = {"id": f"{number}/{at}", "text": " ".join(sentences[at : at + 20])}
                print(json.dumps(record), file=lines)
    return corpus


if __name__ == "__main__":
    main()
