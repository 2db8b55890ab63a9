"""The bytes of a record's audio, as a file that FFmpeg can read and seek in."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BytesIO
from tempfile import TemporaryFile
from typing import IO, Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from shardmill.tasks.api import (
    BadFile,
    Decompressed,
    File,
    StorageError,
    checkpoint,
    format_of,
    storage_errors,
)

_BASE64 = TypeAdapter(bytes, config=ConfigDict(val_json_bytes="base64"))
_COPY_SIZE = 1 << 20


@contextmanager
def open_audio(audio: Any) -> Iterator[tuple[IO[bytes], str]]:
    """Open a corpus's file, or a file's content in base64. Give the file and its suffix.

    The corpus checked its file before a byte of sound was read, so it is checked again here.
    """
    if not isinstance(audio, File):
        yield BytesIO(_from_base64(audio)), ""
        return
    compression = format_of(audio.path)[1]
    name = posixpath.splitext(audio.path)[0] if compression else audio.path
    try:
        with ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(audio.open())
            # FFmpeg seeks back and forth, which an archive and some servers do not allow.
            if compression or "://" in audio.path:
                content = Decompressed(file.read, compression, audio.path) if compression else file
                with storage_errors():
                    file = stack.enter_context(TemporaryFile())
                _copy(content, file)
            yield file, posixpath.splitext(name)[1]
    except (ValueError, StorageError):
        _check_unchanged(audio)  # A change would be the better explanation.
        raise
    _check_unchanged(audio)


def _copy(content: IO[bytes] | Decompressed, copy: IO[bytes]) -> None:
    try:
        while chunk := content.read(_COPY_SIZE):
            checkpoint(0)
            with storage_errors():
                copy.write(chunk)
                copy.flush()
    except BadFile as error:
        raise ValueError(f"It {error.problem}.") from None


def _check_unchanged(file: File) -> None:
    with storage_errors():
        file.check_unchanged()


def _from_base64(audio: Any) -> bytes:
    try:
        return _BASE64.validate_json(f'"{audio}"')
    except ValidationError:
        raise ValueError(
            "Its audio must be a whole file's bytes, which JSON holds in base64."
        ) from None


class FileSlice:
    """A range of a file's bytes, which FFmpeg reads as a file of its own.

    FFmpeg takes a read that fails for the file's end or for damage. So the first error is kept
    from it, and leaving the `with` block raises that error in the place of any other outcome.
    """

    def __init__(self, file: IO[bytes], span: range, suffix: str) -> None:
        #: FFmpeg goes by the suffix where the content leaves the format in doubt.
        self.name = f"audio{suffix}"
        self.size = len(span)
        self._file, self._start, self._position = file, span.start, 0
        self._error: Exception | None = None

    def __enter__(self) -> "FileSlice":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._error is not None:
            raise self._error

    def read(self, size: int) -> bytes:
        if self._error is not None or not 0 <= self._position < self.size:
            return b""
        try:
            self._file.seek(self._start + self._position)
            content = self._file.read(min(size, self.size - self._position))
        except Exception as error:
            self._error = error
            return b""
        self._position += len(content)
        return content

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move without asking the storage, which would refuse a damaged file's wild offsets."""
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}
        self._position = origins[whence] + offset
        return self._position

    def tell(self) -> int:
        return self._position
