"""Which of a model's components a job needs, read from the model's configuration."""

import json
from collections.abc import Collection
from configparser import ConfigParser
from typing import NamedTuple

from shardmill.broker.errors import UsageError
from shardmill.tasks.annotate.finding import Model

_TAGGERS = {"tagger", "morphologizer", "attribute_ruler"}
_LEMMATIZERS = {"lemmatizer", "trainable_lemmatizer"}
_FINDERS = {"ner", "beam_ner", "entity_ruler", "span_ruler"}
_PARSERS = {"parser", "beam_parser"}
_SPLITTERS = {"senter", "sentencizer"}
_EMBEDDERS = {"tok2vec", "transformer", "curated_transformer"}

#: For each need, the factories that set it. The taggers also help a lemmatizer.
_SET_BY = {
    "tag": _TAGGERS,
    "pos": _TAGGERS,
    "morph": _TAGGERS,
    "lemma": _LEMMATIZERS,
    "dep": _PARSERS,
    "head": _PARSERS,
    "entities": _FINDERS,
}
_KNOWN = {"textcat", "textcat_multilabel", "spancat", *_SPLITTERS, *_EMBEDDERS}.union(
    *_SET_BY.values()
)


class Selection(NamedTuple):
    run: tuple[str, ...]
    exclude: tuple[str, ...]
    #: Sentences are needed, and the model has nothing that finds them.
    add_sentencizer: bool


def select(model: Model, needs: Collection[str]) -> Selection:
    """Those that make the needed values what the whole pipeline gives. Entities stand alone."""
    config = ConfigParser(interpolation=None)
    config.read(model.folder / "config.cfg", "utf-8")
    every = json.loads(config["nlp"]["pipeline"])
    disabled = json.loads(config["nlp"].get("disabled", "[]"))
    factories = {
        name: json.loads(config[f"components.{name}"]["factory"])
        for name in every
        if name not in disabled
    }
    present, wanted = set(factories.values()), set[str]()
    for need in sorted(_SET_BY.keys() & needs):
        if not _SET_BY[need] & present:
            raise UsageError(
                f"The model {model.name} has no component that gives {need}. Choose another "
                "--model, or leave out what needs it."
            )
        wanted |= _SET_BY[need] | (_TAGGERS if need == "lemma" else set())
    if "sentences" in needs:
        wanted |= _PARSERS if _PARSERS & present else _SPLITTERS
    if {"pos", "morph", "lemma"} & set(needs) and _rules_read_dependencies(model, factories):
        wanted |= _PARSERS
    # A component that we do not know may change anything.
    run = [
        name for name, factory in factories.items() if factory in wanted or factory not in _KNOWN
    ]
    if any(_listens(config, name) for name in run):
        run = [name for name in factories if name in run or factories[name] in _EMBEDDERS]
    has_sentences = bool((_PARSERS | _SPLITTERS) & present)
    exclude = tuple(name for name in every if name not in run)
    return Selection(tuple(run), exclude, "sentences" in needs and not has_sentences)


def _rules_read_dependencies(model: Model, factories: dict[str, str]) -> bool:
    """English models tell an auxiliary "have" from a main one by its dependency."""
    rulers = (name for name, factory in factories.items() if factory == "attribute_ruler")
    patterns = (model.folder / name / "patterns" for name in rulers)
    return any(path.exists() and b"DEP" in path.read_bytes() for path in patterns)


def _listens(config: ConfigParser, name: str) -> bool:
    sections = (config[title] for title in config if title.startswith(f"components.{name}."))
    return any("Listener" in section.get("@architectures", "") for section in sections)
