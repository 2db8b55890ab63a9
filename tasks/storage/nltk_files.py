"""NLTK's corpora as a file system of UTF-8 texts: nltk:gutenberg/austen-emma.txt."""

from functools import cache, lru_cache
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
        if path in _paths_of(_corpus_in(path)):
            text = _text_at(path)
            return {"name": path, "type": "file", "size": len(text), "etag": crc32(text)}
        if self.ls(path, detail=False):
            return {"name": path, "type": "directory", "size": 0}
        raise FileNotFoundError(path)

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        folder = f"{path}/"
        below = (each for each in _paths_of(_corpus_in(path)) if each.startswith(folder))
        names = sorted({folder + each.removeprefix(folder).partition("/")[0] for each in below})
        return list(map(self.info, names)) if detail else names

    def _open(self, path: str, mode: str = "rb", **options: Any) -> BytesIO:
        return BytesIO(_text_at(path))


def _corpus_in(path: str) -> str:
    return path.removeprefix("nltk:").partition("/")[0]


@cache
def _paths_of(corpus: str) -> set[str]:
    reader: Any = getattr(nltk.corpus, corpus, None)
    if not isinstance(reader, LazyCorpusLoader | CorpusReader):
        raise UsageError(f'NLTK has no corpus "{corpus}". Name one such as nltk:gutenberg.')
    try:
        return {f"nltk:{corpus}/{file}" for file in reader.fileids()}
    except LookupError:
        raise UsageError(
            f"NLTK's data for {corpus} is missing. "
            f"On the workers, run: python -m nltk.downloader {corpus}"
        ) from None


@lru_cache(maxsize=2)
def _text_at(path: str) -> bytes:
    """Return a file's text, decoded by its NLTK reader.

    An annotated corpus gives a sentence a line.
    """
    if path not in _paths_of(_corpus_in(path)):  # This also loads the reader, which is lazy.
        raise FileNotFoundError(path)
    reader, file = getattr(nltk.corpus, _corpus_in(path)), path.partition("/")[2]
    if isinstance(reader, PlaintextCorpusReader | WordListCorpusReader):
        return str(reader.raw(file)).encode()
    if not hasattr(reader, "sents"):
        raise UsageError(f"{path} is not running text. Name its file by its path.")
    return "\n".join(map(" ".join, reader.sents(file))).encode()
