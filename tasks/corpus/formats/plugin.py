"""Run a plugin's reader, so that what it yields and raises is treated as a built-in format's."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pydantic_core import to_json

from shardmill.broker.errors import ShardmillError
from shardmill.broker.wording import gist_of
from shardmill.tasks.corpus import records
from shardmill.tasks.corpus.records import UNDECODABLE, BadFile, Frame, too_large, undecodable
from shardmill.tasks.corpus.source import Source

#: Yields each record's line with its text, its fields, or the exception for which it fails.
PluginReader = Callable[[Source], Iterable[tuple[int, Any]]]


def frames(format_name: str, read: PluginReader, source: Source) -> Iterator[Frame]:
    try:
        for line, content in read(source):
            yield _frame(int(line), content, source.spec.encoding)
    except (ShardmillError, MemoryError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {gist_of(error)}"
        raise BadFile(source.path, f"cannot be read as {format_name} ({cause})") from error


def _frame(line: int, content: Any, encoding: str) -> Frame:
    """Turn fields into JSON, so that a spooled file gives the same records as a whole one."""
    if isinstance(content, Exception):
        return line, (str(content),)
    if isinstance(content, str) and UNDECODABLE in content:
        return undecodable(line, encoding)
    if not isinstance(content, str):
        try:
            content = to_json(content)
        except ValueError as error:
            if "surrogates not allowed" in str(error):
                return undecodable(line, encoding)
            return line, (f"Its fields are no JSON ({gist_of(error)}).",)
    return too_large(line) if len(content) > records.MAX_RECORD_SIZE else (line, content)
