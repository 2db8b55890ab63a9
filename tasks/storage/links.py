"""Globs that follow symbolic links, as a shell's do. fsspec's pass a linked folder by."""

import os
from pathlib import Path
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from shardmill.tasks.storage.filesystems import is_local


def glob(fs: AbstractFileSystem, pattern: str) -> dict[str, dict[str, Any]]:
    """Return the matches' paths, each with its details."""
    searched = _FollowingLinks() if is_local(fs) else fs
    return dict(searched.glob(pattern, detail=True))


def leads_back(link: str) -> bool:
    """Return whether a link leads to a folder that its own path passes through."""
    return os.path.realpath(link) in map(os.path.realpath, Path(link).parents)


class _FollowingLinks(LocalFileSystem):  # type: ignore[misc]
    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        entries: list[Any] = super().ls(path, detail=detail, **options)
        if not detail:
            return entries
        for entry in entries:
            name = entry["name"]
            if entry["islink"] and os.path.isdir(name) and not leads_back(name):  # noqa: PTH112
                entry["type"] = "directory"
        return entries
