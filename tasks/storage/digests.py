"""One hash for a model's files, to tell whether two workers have the same."""

import os
from collections.abc import Iterable
from functools import lru_cache
from hashlib import file_digest, sha256
from pathlib import Path


def digest_of(paths: Iterable[Path]) -> str:
    """Return a hash of these files. They are read again only when one has changed."""
    return _digest_of(tuple((path, path.stat().st_mtime_ns) for path in sorted(paths)))


@lru_cache(maxsize=8)
def _digest_of(files: tuple[tuple[Path, int], ...]) -> str:
    digest = sha256()
    for path, _ in files:
        with path.open("rb") as file:
            digest.update(file_digest(file, "sha256").digest())
    return digest.hexdigest()


def stamp_of(locations: Iterable[str]) -> object:
    """Return a value that changes when these local files or folders do. A URL has None."""
    stamps = []
    for location in locations:
        if "://" in location:
            return None
        below = (f"{folder}/{name}" for folder, _, names in os.walk(location) for name in names)
        for path in map(Path, [location, *below]):
            try:
                status = path.stat()
            except OSError:
                return None
            stamps.append((status.st_ino, status.st_size, status.st_ctime_ns))
    return stamps
