"""A reader for SubRip subtitles. Each cue is a record, with its `text`, `start` and `end`."""

from collections.abc import Iterator
from itertools import groupby

from shardmill.tasks.api import Source


def read(source: Source) -> Iterator[tuple[int, dict[str, str] | Exception]]:
    numbered = enumerate(map(str.strip, source.text()), 1)
    for is_cue, block in groupby(numbered, lambda line: bool(line[1])):
        if not is_cue:
            continue
        numbers, lines = zip(*block, strict=True)
        if len(lines) < 2 or " --> " not in lines[1]:
            yield numbers[0], ValueError("The cue has no times in its second line.")
        else:
            start, _, end = lines[1].partition(" --> ")
            yield numbers[0], {"text": " ".join(lines[2:]), "start": start, "end": end}
