"""Score sentence splitters on the paragraphs of a treebank, as written and in lower case.

A paragraph is its sentences with a space between. What is scored is where a sentence starts,
but for a paragraph's first.
"""

from collections.abc import Callable, Iterable
from itertools import accumulate
from pathlib import Path
from time import perf_counter

import click
import conllu
import pysbd
import sentencex
import spacy

from shardmill.tasks.api.sentences import sentence_starts

Splitter = Callable[[str], Iterable[int]]


@click.command(help=__doc__)
@click.argument("treebank", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(treebank: Path) -> None:
    paragraphs: list[list[str]] = []
    for sentence in conllu.parse(treebank.read_text("utf-8")):
        if not paragraphs or any(key.startswith(("newpar", "newdoc")) for key in sentence.metadata):
            paragraphs.append([])
        paragraphs[-1].append(sentence.metadata["text"])
    texts = [" ".join(paragraph) for paragraph in paragraphs]
    wanted = {
        (number, start)
        for number, paragraph in enumerate(paragraphs)
        for start in accumulate(len(sentence) + 1 for sentence in paragraph[:-1])
    }
    print(f"{len(texts):,} paragraphs, {len(wanted):,} starts. Precision, recall and F1:")
    print("| Splitter | As written | Lower case | MB a second |\n" + "| --- " * 4 + "|")
    for name, split in _splitters().items():
        began = perf_counter()
        scores = [_scores(split, each, wanted) for each in (texts, [t.lower() for t in texts])]
        pace = 2 * sum(map(len, texts)) / (perf_counter() - began) / 1e6
        print(f"| {name} | {' | '.join(scores)} | {pace:.2g} |", flush=True)


def _splitters() -> dict[str, Splitter]:
    rules = spacy.blank("en")
    rules.add_pipe("sentencizer")
    segmenter = pysbd.Segmenter(char_span=True)
    return {
        "Shardmill": sentence_starts,
        "sentencex": lambda text: _starts_of(sentencex.segment("en", text), text),
        "pySBD": lambda text: [span.start for span in segmenter.segment(text)],
        "spaCy's sentencizer": lambda text: [span.start_char for span in rules(text).sents],
    }


def _starts_of(sentences: Iterable[str], text: str) -> Iterable[int]:
    end = 0
    for sentence in filter(None, map(str.strip, sentences)):
        start = text.index(sentence, end)
        end = start + len(sentence)
        yield start


def _scores(split: Splitter, texts: list[str], wanted: set[tuple[int, int]]) -> str:
    found = {(number, start) for number, text in enumerate(texts) for start in split(text) if start}
    right = 100 * len(found & wanted)
    f1 = 2 * right / (len(found) + len(wanted))
    return f"{right / len(found):.1f}, {right / len(wanted):.1f}, {f1:.1f}"


if __name__ == "__main__":
    main()
