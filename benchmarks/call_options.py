"""Time calls of `run` that are made at once: with equal options, and each with its own.

CONLLU gives the sentences.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path
from statistics import median
from typing import Any

import click
from gold_files import sentences_in

from shardmill.client import AsyncClient, Generate, Ner, Qa, RecordSpec

_LABELS = list(
    combinations(["PERSON", "ORG", "GPE", "LOC", "DATE", "TIME", "MONEY", "NORP", "FAC", "LAW"], 4)
)
_CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
#: How many calls, and the spec of each by its number.
_CASES: dict[str, tuple[int, Callable[[int], RecordSpec[Any]]]] = {
    "Generate, seeds": (
        50,
        lambda n: Generate(model=_CHAT, temperature=1, seed=n, max_new_tokens=16),
    ),
    "Ner, labels": (200, lambda n: Ner(labels=_LABELS[n])),
    "Qa, questions": (100, lambda n: Qa(question=f"What happened in {1900 + n}?")),
}


@click.command(help=__doc__)
@click.argument("conllu", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--runs", default=5, show_default=True)
def main(conllu: Path, runs: int) -> None:
    texts = sentences_in(conllu)
    asyncio.run(_compare(texts, runs))


async def _compare(texts: list[str], runs: int) -> None:
    print("| Calls | Equal | Differing | Differing / equal |\n" + "| --- " * 4 + "|")
    async with AsyncClient.local() as mill:

        async def seconds_for(specs: Sequence[RecordSpec[Any]], first: int) -> float:
            started = time.perf_counter()
            await asyncio.gather(*(mill.run(s, [texts[first + n]]) for n, s in enumerate(specs)))
            return time.perf_counter() - started

        for name, (count, spec_of) in _CASES.items():
            equal, differing = [spec_of(0)] * count, list(map(spec_of, range(count)))
            await seconds_for(equal, 0)
            turns = [
                [await seconds_for(each, count * n) for each in (equal, differing)]
                for n in range(1, runs + 1)
            ]
            same, other = map(median, zip(*turns, strict=True))
            print(f"| {count} of {name} | {same:.2f} s | {other:.2f} s | {other / same:.2f} |")


if __name__ == "__main__":
    main()
