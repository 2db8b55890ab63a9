"""From a Doc to plain values: its tokens by column, its sentences and its entities."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from shardmill.broker.specs import WithFilters
from shardmill.tasks.api import UsageError

if TYPE_CHECKING:
    from spacy.tokens import Doc, Token

_WORDNET_POS = {"NOUN": "n", "PROPN": "n", "VERB": "v", "AUX": "v", "ADJ": "a", "ADV": "r"}
_REMEMBERED = 50_000


def kept_tokens(doc: "Doc", spec: WithFilters, *, spaces: bool = True) -> list["Token"]:
    tokens = list(doc)
    for kind in {*spec.drop} | (set() if spaces else {"space"}):
        tokens = [token for token in tokens if not getattr(token, f"is_{kind}")]
    if spec.pos:
        tokens = [token for token in tokens if token.pos_ in spec.pos]
    if spec.drop_pos:
        tokens = [token for token in tokens if token.pos_ not in spec.drop_pos]
    return tokens


def column_of(field: str, tokens: Sequence["Token"], offset: int = 0) -> list[Any]:
    if field == "start":
        return [offset + token.idx for token in tokens]
    if field == "end":
        return [offset + token.idx + len(token) for token in tokens]
    if field == "head":  # Its index among these tokens, or None if it is not among them.
        places = {token.i: place for place, token in enumerate(tokens)}
        return [places.get(token.head.i) for token in tokens]
    shared: dict[Any, Any] = {}  # Equal strings are one object: a record may have a million.
    return [shared.setdefault(value, value) for value in map(_GETTERS[field], tokens)]


def heads_past_spaces(tokens: Sequence["Token"]) -> list[int | None]:
    """Return each token's head, as if there were no tokens of spaces.

    The dependents of a space go to its own head, or else to the first of them.
    """
    places = {token.i: place for place, token in enumerate(tokens)}
    heads = []
    for place, token in enumerate(tokens):
        head = token.head
        while head.is_space and head.head != head:
            head = head.head
        heads.append(places.setdefault(head.i, place) if head.is_space else places.get(head.i))
    return heads


def sentences_of(doc: "Doc", offset: int) -> list[dict[str, int]]:
    return [{"start": offset + s.start_char, "end": offset + s.end_char} for s in doc.sents]


def entities_of(doc: "Doc", offset: int) -> list[dict[str, Any]]:
    return [
        {
            "text": entity.text,
            "label": entity.label_,
            "start": offset + entity.start_char,
            "end": offset + entity.end_char,
        }
        for entity in doc.ents
    ]


@lru_cache(maxsize=_REMEMBERED)
def stem(word: str) -> str:
    return str(_stemmer().stem(word))


@lru_cache(maxsize=_REMEMBERED)
def wordnet_lemma(word: str, pos: str) -> str:
    """Return WordNet's lemma. It has only nouns, verbs, adjectives and adverbs, in lower case."""
    if pos not in _WORDNET_POS:
        return word.lower()
    return str(wordnet().lemmatize(word.lower(), _WORDNET_POS[pos]))


@cache
def wordnet() -> Any:
    from nltk.stem import WordNetLemmatizer

    lemmatizer = WordNetLemmatizer()
    try:
        lemmatizer.lemmatize("words")
    except LookupError:
        raise UsageError(
            "wordnet_lemma needs NLTK's data. "
            "On the workers, run: python -m nltk.downloader wordnet"
        ) from None
    return lemmatizer


@cache
def _stemmer() -> Any:
    from nltk.stem import PorterStemmer

    # NLTK's default is a dialect of its own.
    return PorterStemmer(PorterStemmer.ORIGINAL_ALGORITHM)


_GETTERS: dict[str, Callable[["Token"], Any]] = {
    "text": attrgetter("text"),
    **{name: attrgetter(f"{name}_") for name in ("lemma", "pos", "tag", "dep")},
    **{name: attrgetter(name) for name in ("is_stop", "is_punct", "is_alpha", "is_space")},
    "morph": lambda token: str(token.morph),
    "stem": lambda token: stem(token.text),
    "wordnet_lemma": lambda token: wordnet_lemma(token.text, token.pos_),
}
