"""tag as a record job."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from shardmill.broker.specs import Tag, Token
from shardmill.tasks.annotate import loading
from shardmill.tasks.annotate.conllu import ConlluPart
from shardmill.tasks.annotate.finding import find_model
from shardmill.tasks.annotate.kind import SpacyKind
from shardmill.tasks.annotate.tokens import (
    column_of,
    entities_of,
    heads_past_spaces,
    kept_tokens,
    sentences_of,
    wordnet,
)
from shardmill.tasks.kinds import Notify, Preparation
from shardmill.tasks.rows.kind import RecordKind
from shardmill.tasks.rows.parts import Part, Table
from shardmill.tasks.rows.runner import Function

if TYPE_CHECKING:
    from spacy.tokens import Doc


class TagKind(SpacyKind[Tag], RecordKind[Tag]):
    pace = 50e3

    def resolve(self, spec: Tag, notify: Notify) -> Preparation:
        if "wordnet_lemma" in spec.fields:
            wordnet()
        return loading.prepare_model(find_model(spec.model, notify), _needs(spec), notify)

    def load(self, spec: Tag, preparation: Preparation) -> Function:
        pipeline = loading.load_pipeline(spec, _needs(spec), preparation)
        if "wordnet_lemma" in spec.fields:
            wordnet()
        chosen, omitted = spec.chosen, spec.omitted
        fields = [name for name in Token.model_fields if name not in omitted]

        def extract(doc: "Doc", offset: int) -> dict[str, Any]:
            tokens = kept_tokens(doc, spec, spaces=spec.format != "conllu")
            piece = {name: column_of(name, tokens, offset) for name in fields}
            if spec.format == "conllu" and "head" in piece:
                piece["head"] = heads_past_spaces(tokens)
            if "sentences" in chosen:
                piece["sentences"] = sentences_of(doc, offset)
            if "entities" in chosen:
                piece["entities"] = entities_of(doc, offset)
            return piece

        lists = [name for name in ("sentences", "entities") if name in chosen]
        return lambda records: [
            _row(pieces, fields, lists)
            for pieces in pipeline.map([r.text for r in records], extract)
        ]

    def part_type(self, spec: Tag) -> type[Part]:
        return ConlluPart if spec.format == "conllu" else super().part_type(spec)


def _needs(spec: Tag) -> set[str]:
    for_wordnet = {"pos"} if "wordnet_lemma" in spec.fields else set()
    return spec.chosen | for_wordnet | loading.needs_of_filters(spec)


def _row(
    pieces: list[dict[str, Any]], fields: Sequence[str], lists: Sequence[str]
) -> dict[str, Any]:
    """Join a record's pieces, emptying them on the way. Only the heads need renumbering."""
    joined: dict[str, list[Any]] = {name: [] for name in [*fields, *lists]}
    for piece in pieces:
        if (before := len(joined["text"])) and "head" in piece:
            piece["head"] = [None if head is None else before + head for head in piece["head"]]
        for name, values in joined.items():
            values += piece.pop(name)
    return {"tokens": Table({name: joined.pop(name) for name in fields}), **joined}


KIND = TagKind()
