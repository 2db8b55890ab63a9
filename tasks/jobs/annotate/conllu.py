"""Parts as CoNLL-U. The format has no way to write a token of spaces, so tag gives it none."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from typing import Any, BinaryIO

from shardmill.tasks.api import Part, Table, as_json

#: The fields that are copied from a record, and those that tag gives.
_Row = tuple[dict[str, Any], dict[str, Any]]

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

    def convert(self, copied: dict[str, Any], result: dict[str, Any]) -> _Row:
        return copied, result

    def write(self, row: _Row) -> None:
        copied, result = row
        tokens: Table = result["tokens"]
        file, entity_tags = self._file, _entity_tags(result)
        about = {name: _on_one_line(value) for name, value in copied.items()}
        record_id = about.pop("id")
        comments = [f"newdoc id = {record_id}", *(f"meta::{n} = {v}" for n, v in about.items())]
        sentences = filter(None, (_places_in(span, tokens) for span in result["sentences"]))
        for number, places in enumerate(sentences, 1):
            comments.append(f"sent_id = {record_id}-{number}")
            lines = [*(f"# {each}" for each in comments), *_sentence(tokens, places, entity_tags)]
            file.write("\n".join([*lines, "\n"]).encode())
            comments = []

    @cached_property
    def _file(self) -> BinaryIO:
        return self.create("conllu")


def _places_in(span: dict[str, Any], tokens: Table) -> range:
    return range(*(bisect_left(tokens.columns["start"], span[edge]) for edge in ("start", "end")))


def _sentence(tokens: Table, places: range, entity_tags: dict[int, str]) -> Iterator[str]:
    words = tokens.rows(places.start, places.stop)
    next_starts = [*tokens.columns["start"][places.start + 1 : places.stop + 1], None]
    joins = [word["end"] == start for word, start in zip(words, next_starts, strict=False)]
    text = "".join(
        word["text"] + ("" if join else " ") for word, join in zip(words, joins, strict=True)
    )
    yield f"# text = {text.rstrip()}"
    for place, word, is_joined in zip(places, words, joins, strict=True):
        yield _line(word, place, places.start, list(_misc(word, is_joined, entity_tags.get(place))))


def _line(word: dict[str, Any], place: int, first: int, misc: list[str]) -> str:
    head = word.get("head")
    head = None if head is None else str(0 if head == place else head - first + 1)
    dep = "root" if head == "0" else word.get("dep")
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
    return {
        place: f"{'I' if inside else 'B'}-{entity['label']}"
        for entity in result.get("entities", ())
        for inside, place in enumerate(_places_in(entity, result["tokens"]))
    }


def _on_one_line(value: Any) -> str:
    return " ".join((value if isinstance(value, str) else as_json(value).decode()).split())
