"""The largest worker's memory: on one record of 5 MB, and over a million records of new words."""

import json
import random
import tempfile
from collections.abc import Iterable
from pathlib import Path
from string import ascii_lowercase

import click
from bpe_peers import texts_of
from measure import SHARDMILL, family_peaks


@click.command(help=__doc__)
@click.argument("speeches", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(speeches: Path) -> None:
    rng = random.Random(0)

    def new_words(records: int) -> Iterable[str]:
        return ("".join(rng.choices(ascii_lowercase, k=9)) + "ed" for _ in range(records))

    corpora = {
        "One record of 5 MB": ["\n\n".join(texts_of(sorted(speeches.glob("*.jsonl"))))[:5_000_000]],
        "200,000 records of a new word": new_words(200_000),
        "1,000,000 records of a new word": new_words(1_000_000),
    }
    with tempfile.TemporaryDirectory() as folder:
        corpus, out = Path(folder, "corpus.jsonl"), Path(folder, "out")
        for name, texts in corpora.items():
            corpus.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
            _, largest = family_peaks([SHARDMILL, "tag", corpus, "-o", out, "--overwrite"])
            print(f"{name}: {largest / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
