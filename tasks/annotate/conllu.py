"""Parts as CoNLL-U. The format has no way to write a token of spaces, so tag gives it none."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from typing import Any, BinaryIO

from shardmill.tasks.rows.parts import Part, Table, as_json

_IN_MISC = {
    "stem": "Stem",
    "wordnet_lemma": "WordNetLemma",
    "is_stop": "IsStop",
    "is_punct": "IsPunct",
    "is_alpha": "IsAlpha",
    "is_space": "IsSpace",
}


class ConlluPart(Part):
    suffixes = ("conllu",)

    def write(self, copied: dict[str, Any], result: dict[str, Any]) -> None:
        tokens: Table = result["tokens"]
        starts, names = tokens.columns["start"], _entity_tags(result)
        record_id, *kept = map(_on_one_line, copied.values())
        comments = [
            f"newdoc id = {record_id}",
            *map(" = ".join, zip(list(copied)[1:], kept, strict=True)),
        ]
        spans = (
            [bisect_left(starts, s[edge]) for edge in ("start", "end")] for s in result["sentences"]
        )
        file = self._file
        for number, (first, last) in enumerate((span for span in spans if span[0] < span[1]), 1):
            words = tokens.rows(first, last)
            joins = [
                word["end"] == next_start
                for word, next_start in zip(
                    words, [*starts[first + 1 : last + 1], -1], strict=False
                )
            ]
            text = "".join(
                word["text"] + " " * (not joined) for word, joined in zip(words, joins, strict=True)
            )
            comments += [f"sent_id = {record_id}-{number}", f"text = {text.rstrip()}"]
            lines = [f"# {comment}" for comment in comments]
            for place, (word, joined) in enumerate(zip(words, joins, strict=True), first):
                misc = list(_misc(word, joined, names.get(place)))
                lines.append(_line(word, place, first, misc))
            file.write("\n".join([*lines, "\n"]).encode())
            comments = []

    @cached_property
    def _file(self) -> BinaryIO:
        return self.create("conllu")


def _line(word: dict[str, Any], place: int, first: int, misc: list[str]) -> str:
    head = word.get("head")
    head = None if head is None else str(0 if head == place else head - first + 1)
    dep = "root" if word.get("dep") == "ROOT" else word.get("dep")
    cells = [str(place - first + 1), *map(word.get, ("text", "lemma", "pos", "tag", "morph"))]
    return "\t".join(cell or "_" for cell in [*cells, head, dep, None, "|".join(misc)])


def _misc(word: dict[str, Any], is_joined: bool, entity_tag: str | None) -> Iterator[str]:
    if is_joined:
        yield "SpaceAfter=No"
    if entity_tag:
        yield f"NER={entity_tag}"
    for field, name in _IN_MISC.items():
        if value := word.get(field):
            yield f"{name}=" + ("Yes" if value is True else value.replace("|", r"\p"))


def _entity_tags(result: dict[str, Any]) -> dict[int, str]:
    starts = result["tokens"].columns["start"]
    tags: dict[int, str] = {}
    for entity in result.get("entities", ()):
        first, last = (bisect_left(starts, entity[edge]) for edge in ("start", "end"))
        tags |= {
            at: f"{'B' if at == first else 'I'}-{entity['label']}" for at in range(first, last)
        }
    return tags


def _on_one_line(value: Any) -> str:
    return " ".join((value if isinstance(value, str) else as_json(value).decode()).split())
