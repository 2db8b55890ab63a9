"""The jobs that are disturbed. Each has many small units, and a few lines that fail."""

import gzip
from dataclasses import dataclass
from pathlib import Path

from harness import corpora, english, models


@dataclass
class Job:
    queue: str
    arguments: list
    records: int
    #: The files of an undisturbed run, and how many units each of its stages has.
    expected: dict | None = None
    units: list | None = None


def corpus(path, count, make_texts=corpora.texts):
    texts = make_texts(count)
    lines = [corpora.line(text, id=number) for number, text in enumerate(texts)]
    lines[len(lines) // 3 :: len(lines) // 4] = [b"{broken\n"] * 3
    content = b"".join(lines)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def _training(folder, members):
    path = corpus(folder / "words.jsonl", 4000)
    options = ["--vocab-size", 20_000, "--shard-size", "40kB", "--merge-workers", members]
    return Job("bpe", ["train-bpe", path, *options], 4000)


def _tagging(folder):
    path = corpus(folder / "english.jsonl", 400, english.texts)
    return Job("annotate", ["tag", path, "--shard-size", "3kB"], 400)


def _encoding(folder):
    """From an archive, which one unit reads for the others."""
    path = corpus(folder / "packed.jsonl.gz", 8000)
    options = ["--tokenizer", "openai-community/gpt2", "--shard-size", "120kB"]
    return Job("bpe", ["encode", path, *options], 8000)


def _classifying(folder):
    path = corpus(folder / "reviews.jsonl", 1000, english.texts)
    model = models.tiny_classifier(folder / "model")
    return Job("classify", ["sentiment", path, "--model", model, "--shard-size", "5kB"], 1000)


_MAKERS = {
    "train-bpe": lambda folder: _training(folder, 1),
    "train-bpe-team": lambda folder: _training(folder, 2),
    "encode": _encoding,
    "tag": _tagging,
    "sentiment": _classifying,
}
NAMES = list(_MAKERS)


def make(name, folder: Path):
    folder.mkdir(parents=True)
    return _MAKERS[name](folder)
