"""Write a local file through to the disk. Else a power cut could leave a name without content."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedWriter, FileIO
from typing import Any, BinaryIO

_BUFFER_BYTES, _STRETCH_BYTES = 256 << 10, 8 << 20


@contextmanager
def durable_file(path: str) -> Iterator[BinaryIO]:
    with BufferedWriter(_WriteBehind(path, "w"), _BUFFER_BYTES) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


class _WriteBehind(FileIO):
    """A file that goes to the disk while it is written, so that the final sync has little to do.

    Told that a file's pages are not needed, Linux starts to write the dirty ones and frees the
    others. So a large output also does not push the job's input out of the cache.
    """

    _unsent = 0

    def write(self, content: Any) -> int:
        written = super().write(content)
        self._unsent += written
        if self._unsent >= _STRETCH_BYTES and hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._unsent = 0
        return written
