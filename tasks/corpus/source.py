"""An open file, as a format reads it: decompressed, decoded, and with a position."""

import codecs
from collections.abc import Callable, Iterator
from io import BufferedReader, RawIOBase, TextIOWrapper
from typing import TYPE_CHECKING, Any, BinaryIO

from shardmill.broker.specs import Spec
from shardmill.tasks.corpus import records
from shardmill.tasks.corpus.compression import SIGNATURES, SUFFIXES, Decompressed
from shardmill.tasks.corpus.records import UNDECODABLE, MisreadFile

if TYPE_CHECKING:
    from shardmill.tasks.corpus.files import File

#: Finds a place where a text may be cut in two without changing a job's result.
CutFinder = Callable[[str], int | None]

_BUFFER = 64 << 10
_BOMS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}

codecs.register_error("shardmill.mark", lambda error: (UNDECODABLE, getattr(error, "end", 0)))


class Source(RawIOBase):
    def __init__(
        self,
        raw: BinaryIO,
        path: str,
        size: int,
        compression: str | None,
        spec: Spec,
        find_cut: CutFinder | None = None,
        file: "File | None" = None,
    ) -> None:
        self.raw, self.path, self.size, self.compression = raw, path, size, compression
        self.spec, self.find_cut = spec, find_cut
        #: The file as it was planned. The records of a request have none.
        self.file = file
        #: How many of the stored bytes have been taken. It runs a buffer ahead of the frames.
        self.position = 0
        #: How many lines the JSONL reader has passed, blank ones too.
        self.lines = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self.raw.readinto(buffer)  # type: ignore[attr-defined]
        self.position += count
        return count

    def bytes_from(self, start: int = 0) -> BufferedReader:
        self.position = self.raw.seek(start)
        content: RawIOBase = self
        if self.compression:
            content = Decompressed(self.read, self.compression, self.path)
        stream: BufferedReader = BufferedReader(content, _BUFFER)
        if start == 0:
            self._check_start(stream.peek(10))
        return stream

    def text(self) -> TextIOWrapper:
        """Without a BOM, with "\\n" for every line end, and with UNDECODABLE for invalid bytes."""
        encoding = "utf-8-sig" if self.spec.encoding == "utf-8" else self.spec.encoding
        return TextIOWrapper(self.bytes_from(), encoding, errors="shardmill.mark")

    def close(self) -> None:
        """The streams above close their source when they are dropped. Its opener does that."""

    def _check_start(self, head: bytes) -> None:
        """Name the cause where the first bytes show that every record would be garbage."""
        for suffix, signature in SIGNATURES.items():
            if signature.match(head):
                problem = f"holds {SUFFIXES[suffix]} data"
                raise MisreadFile(self.path, problem, f"Unpack it, or end its name with {suffix}")
        given = self.spec.encoding
        marked = next((name for name, boms in _BOMS.items() if head.startswith(boms)), None)
        if marked and not given.startswith(marked):
            problem = f"is in {marked.upper()}"
            raise MisreadFile(self.path, problem, f"Read it with --encoding {marked}")
        if head and given in _BOMS and not marked:
            problem = f"does not start as {given.upper()} does"
            raise MisreadFile(self.path, problem, f"Give another --encoding, such as {given}-le")


def lines_of(text: TextIOWrapper) -> Iterator[str | None]:
    """The lines with their ends, and None for one that is too large, which is never held whole."""
    limit = records.MAX_RECORD_SIZE
    while line := text.readline(limit + 1):
        if len(line) <= limit or line.endswith("\n"):
            yield line.removeprefix("\ufeff")
            continue
        while line and not line.endswith("\n"):
            line = text.readline(_BUFFER)
        yield None
