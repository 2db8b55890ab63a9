"""The input formats. Each is a module with one function, `frames(source)`."""

import posixpath
from collections.abc import Iterator
from importlib import import_module

from shardmill.tasks.corpus import compression
from shardmill.tasks.corpus.records import Frame
from shardmill.tasks.corpus.source import Source

_AUDIO_SUFFIXES = (
    *(".wav", ".w64", ".rf64", ".aif", ".aiff", ".aifc", ".au", ".caf", ".sph"),
    *(".flac", ".ape", ".wv", ".tta"),
    *(".mp3", ".mp2", ".mpga", ".aac", ".m4a", ".m4b", ".wma", ".ac3", ".eac3", ".amr", ".gsm"),
    *(".ogg", ".oga", ".opus", ".spx", ".mka", ".weba"),
    # Of a video, the audio track is read.
    *(".mp4", ".m4v", ".mov", ".3gp", ".3gpp", ".3g2", ".webm", ".mkv", ".ogv", ".avi", ".wmv"),
    *(".asf", ".flv", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
)
_SUFFIXES = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".txt": "text",
    ".text": "text",
    **dict.fromkeys(_AUDIO_SUFFIXES, "audio"),
}


def format_of(path: str) -> tuple[str | None, str | None]:
    """The format and the compression that a file's name tells, such as ("jsonl", "zstd")."""
    if path.startswith("nltk:"):
        return "text", None
    stem, suffix = posixpath.splitext(path.lower())
    if suffix in compression.SUFFIXES:
        return _SUFFIXES.get(posixpath.splitext(stem)[1]), compression.SUFFIXES[suffix]
    return _SUFFIXES.get(suffix), None


def frames_of(source: Source, format_name: str) -> Iterator[Frame]:
    """A format is imported when it is met, since some bring a large library."""
    frames: Iterator[Frame] = import_module(f"{__name__}.{format_name}").frames(source)
    return frames
