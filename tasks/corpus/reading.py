"""A corpus as a job reads it: its files, the options, and which records are chosen."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from itertools import takewhile
from typing import Any

from shardmill.broker.specs import Spec
from shardmill.tasks.corpus.files import File
from shardmill.tasks.corpus.formats import format_of, frames_of, jsonl
from shardmill.tasks.corpus.parsing import record_of
from shardmill.tasks.corpus.records import (
    MISSING,
    BadFile,
    Failure,
    Frame,
    Origin,
    Record,
    Shortcut,
    Texts,
    field_of,
)
from shardmill.tasks.corpus.shards import has_ranges
from shardmill.tasks.corpus.source import CutFinder, Source
from shardmill.tasks.storage.faults import StorageError

_BYTES_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class Corpus:
    files: Sequence[File]
    spec: Spec
    find_cut: CutFinder | None = None
    #: The file and the line of the last record that --limit lets in, if it leaves any out.
    last: tuple[int, int] | None = None

    @contextmanager
    def open(self, index: int) -> Iterator[Source]:
        file = self.files[index]
        try:
            with file.open() as raw:
                compression = format_of(file.path)[1]
                yield Source(raw, file.path, file.size, compression, self.spec, self.find_cut, file)
        except (BadFile, StorageError):
            file.check_unchanged()  # That would be the better explanation.
            raise
        file.check_unchanged()

    def frames(self, source: Source, span: range | None = None) -> Iterator[Frame]:
        """The frames of a file, or of a span of its bytes."""
        if source.path in self._tables:
            return iter([(1, "")])
        if span:
            return jsonl.frames_in_range(source, span.start, span.stop)
        return frames_of(source, self.spec.input_format or format_of(source.path)[0] or "text")

    def chosen(self, index: int, frames: Iterator[Frame], lines_before: int = 0) -> Iterator[Frame]:
        """The frames that --sample draws and --limit lets in."""
        if self.last and self.last[0] == index:
            last_line = self.last[1] - lines_before
            frames = takewhile(lambda frame: frame[0] <= last_line, frames)
        if self.spec.sample is not None:
            frames = (frame for frame in frames if self._draws(index, lines_before + frame[0]))
        return frames

    def items(
        self, index: int, frames: Iterable[Frame], origin: Origin | None = None
    ) -> Iterator[Record | Failure]:
        origin = origin or Origin()
        names, takes_any_value = self.spec.text_fields, self.spec.takes_any_value
        return (record_of(index, frame, names, takes_any_value, origin) for frame in frames)

    def texts(
        self, index: int, frames: Iterable[Frame], shortcut: Shortcut
    ) -> Iterator[Texts | Record | Failure]:
        """The same, for a job that needs only the texts, in any order. Failures keep theirs."""
        numbers: list[int] = []
        lines: list[bytes] = []

        def taken() -> Iterator[Texts | Record | Failure]:
            if lines:
                utf8, others = shortcut(lines)
                yield Texts(index, len(lines) - len(others), utf8)
                yield from self.items(index, ((numbers[n], lines[n]) for n in others))
                del numbers[:], lines[:]

        size = 0
        for number, content in frames:
            if isinstance(content, bytes):
                numbers.append(number)
                lines.append(content)
                if (size := size + len(content)) >= _BYTES_AT_ONCE:
                    yield from taken()
                    size = 0
            else:
                yield from taken()
                yield from self.items(index, [(number, content)])
        yield from taken()

    def check(self, index: int, go_on: Callable[[], None] = lambda: None) -> None:
        """Raise `BadFile` if reading the file to its end would. `go_on` raises to give up."""
        with self.open(index) as source:
            if has_ranges(self.files[index], self.spec):
                source.bytes_from()  # Damage in its lines fails those alone.
            else:
                for _ in self.frames(source):
                    go_on()

    def limited(self) -> tuple["Corpus", list[int]]:
        """Find where --limit ends. Return that corpus, and the bytes to read of each file."""
        sizes = [file.size for file in self.files]
        if (wanted := self.spec.limit) is None:
            return self, sizes
        for index in range(len(self.files)):
            if self.spec.skip_bad_files:
                try:
                    self.check(index)
                except BadFile:
                    continue
            with self.open(index) as source:
                for line, _ in self.chosen(index, self.frames(source)):
                    wanted -= 1
                    if wanted == 0:
                        return replace(self, last=(index, line)), [*sizes[:index], source.position]
        return self, sizes

    def own_id(self, item: Record | Failure) -> Any:
        """The record's own id, or None."""
        own = field_of(item.fields, self.spec.id_field)
        return None if own is MISSING or own == "" else own

    @cached_property
    def _tables(self) -> set[str]:
        return {file.path for file in self.files if file.is_counts}

    def _draws(self, index: int, line: int) -> bool:
        """A record's lot follows from the seed and its place, so no shard or worker matters."""
        lot = blake2b(b"%d %d %d" % (self.spec.seed, index, line), digest_size=8).digest()
        return int.from_bytes(lot) < (self.spec.sample or 0) * 2**64
