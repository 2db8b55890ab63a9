"""NLTK's corpora as a file system of UTF-8 texts: nltk:gutenberg/austen-emma.txt."""

from functools import lru_cache
from io import BytesIO
from typing import Any
from zlib import crc32

import nltk.corpus
from fsspec import AbstractFileSystem
from nltk.corpus.reader import CorpusReader, PlaintextCorpusReader, WordListCorpusReader
from nltk.corpus.util import LazyCorpusLoader

from shardmill.broker.errors import UsageError


class NltkFileSystem(AbstractFileSystem):  # type: ignore[misc]
    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.rstrip("/")

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        texts = _corpus_at(path)
        if path in texts:
            text = texts[path]
            return {"name": path, "type": "file", "size": len(text), "etag": crc32(text)}
        if any(name.startswith(f"{path}/") for name in texts):
            return {"name": path, "type": "directory", "size": 0}
        raise FileNotFoundError(path)

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        below = (
            name.removeprefix(f"{path}/")
            for name in _corpus_at(path)
            if name.startswith(f"{path}/")
        )
        names = sorted({f"{path}/{name.partition('/')[0]}" for name in below})
        return list(map(self.info, names)) if detail else names

    def _open(self, path: str, mode: str = "rb", **options: Any) -> BytesIO:
        return BytesIO(_corpus_at(path)[path])


def _corpus_at(path: str) -> dict[str, bytes]:
    return _corpus(path.removeprefix("nltk:").partition("/")[0])


@lru_cache(maxsize=4)
def _corpus(name: str) -> dict[str, bytes]:
    """These corpora are small. Each has its own encoding, which its reader knows."""
    reader: Any = getattr(nltk.corpus, name, None)
    if not isinstance(reader, LazyCorpusLoader | CorpusReader):
        raise UsageError(f'NLTK has no corpus "{name}". Name one such as nltk:gutenberg.')
    try:
        return {f"nltk:{name}/{each}": _text_of(reader, each).encode() for each in reader.fileids()}
    except LookupError:
        raise UsageError(
            f"NLTK's data for {name} is missing. "
            f"On the workers, run: python -m nltk.downloader {name}"
        ) from None


def _text_of(reader: Any, file: str) -> str:
    """An annotated corpus gives its words without their tags, a sentence a line."""
    if isinstance(reader, PlaintextCorpusReader | WordListCorpusReader):
        return str(reader.raw(file))
    if not hasattr(reader, "sents"):
        raise UsageError(f"{file} of that NLTK corpus is not running text. Name its file by path.")
    return "\n".join(map(" ".join, reader.sents(file)))
