"""Entities from a token classifier. It reads a sentence at a time, as such models are trained."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.broker.specs import Ner
from shardmill.tasks.api import Outcome, Record, UsageError, sentences_of
from shardmill.tasks.jobs.neural.job_type import NeuralJobType
from shardmill.tasks.jobs.neural.models.batches import by_record
from shardmill.tasks.jobs.neural.models.heads import Head
from shardmill.tasks.jobs.neural.models.resolve import ModelFiles
from shardmill.tasks.jobs.neural.text.reader import Reader, Tokens
from shardmill.tasks.jobs.neural.text.windows import windows_of
from shardmill.tasks.jobs.neural.text.wordpiece import EMOJI_BASE

if TYPE_CHECKING:
    from shardmill.tasks.jobs.neural.models.model import Model

_WINDOW = 128  # For an overlong sentence. Such models miss many entities in a full window.
#: What follows the O of O'Brien.
_JOINED = re.compile(r"(?<=\b[A-Z])['’][A-Z]|(?<=\b[A-Z]['’])[A-Z]")
_OPENS_NOTHING = set(".,;:!?-–—)]}")
_JOINING_HYPHEN = re.compile(r"(?<=\S)[-\u2010\u2011](?=\w)")
_PERSON = {"PER", "PERS", "PERSON"}
_ARTICLE = re.compile(r"\b(?:[Tt]he|[Aa]n?) \Z")

Labels = NDArray[np.intp]


class Tag(NamedTuple):
    """A model's label, such as B-PER: the entity's label or "", and the word's place in it."""

    label: str
    opens: bool = False
    closes: bool = False


class _Sentence(NamedTuple):
    start: int
    tokens: Tokens
    windows: list[range]


def tag_of(name: str) -> Tag:
    if name[1:2] in ("-", "_") and name[0] in "BIELSU":
        return Tag(name[2:], opens=name[0] in "BSU", closes=name[0] in "ELSU")
    return Tag("" if name == "O" else name)


def joined(windows: Sequence[range], labels: Sequence[Labels], tags: Sequence[Tag]) -> Labels:
    """Return one label for each token, from windows that overlap.

    One window hands over to the next near the middle of their overlap, at a token that both find
    outside any entity. So no entity is pieced together from two opinions.
    """
    is_outside = np.array([not tag.label for tag in tags])
    whole = np.zeros(windows[-1].stop, np.intp)
    filled = 0
    for window, own in zip(windows, labels, strict=True):
        shared = filled - window.start
        agreed = np.flatnonzero(is_outside[whole[window.start : filled]] & is_outside[own[:shared]])
        seam = agreed[np.abs(agreed - shared // 2).argmin()] if len(agreed) else shared // 2
        whole[window.start + seam : window.stop] = own[seam:]
        filled = window.stop
    return whole


def spans_of(tokens: Tokens, labels: Labels, tags: Sequence[Tag]) -> Iterator[tuple[str, int, int]]:
    """Yield each entity's label and characters. A word has the label of its first token."""
    text = tokens.text
    current, start, end = Tag(""), 0, 0
    for first, after in pairwise(np.flatnonzero(tokens.word_starts).tolist()):
        tag = tags[labels[first]]
        if not (tag.label or current.label):
            continue
        word_start, word_end = tokens.span(first, after - 1)
        word = text[word_start:word_end]
        if not word or _JOINING_HYPHEN.match(text, word_start):
            continue  # The word after a hyphen tells whether the name goes on.
        if current.label and _JOINED.match(text, word_start):
            tag = Tag(current.label)
        elif unicodedata.category(word[0]) == "So" or EMOJI_BASE.match(text, word_start):
            tag = Tag("")  # An emoji or ® is no part of a name.
        elif word in _OPENS_NOTHING:
            # Models start a new name at each full stop of "J. K. Rowling".
            tag = Tag(tag.label if tag.label == current.label else "", closes=tag.closes)
        elif (
            current.label
            and word_start == end + 1
            and _JOINING_HYPHEN.match(text, end)
            and _goes_on_after_hyphen(current, tag, word, text[max(start - 5, 0) : start])
        ):
            current, end = Tag(current.label, closes=tag.closes), word_end
            continue
        if tag.label != current.label or tag.opens or current.closes:
            if current.label:
                yield current.label, start, end
            start = word_start
        current, end = tag, word_end
    if current.label:
        yield current.label, start, end


def _goes_on_after_hyphen(name: Tag, tag: Tag, word: str, before_name: str) -> bool:
    """Return whether a word with this tag is part of the name that a hyphen ties it to.

    Models often put the hyphen itself outside the name. They tell "Winston-Salem" from
    "Paris-London" by the second word's tag. They open a new person in "Hans-Peter" as in "the
    Trump-Biden debate", so there the article decides.
    """
    if tag.label and not tag.opens and not name.closes:
        return True
    if name.label.upper() not in _PERSON or _ARTICLE.search(before_name):
        return False
    return tag.label == name.label or (not tag.label and len(word) > 1 and word.istitle())


class NerJob(NeuralJobType[Ner]):
    head = Head(
        "AutoModelForTokenClassification", ("ForTokenClassification",), "a token classifier"
    )
    cpu_pace = 3e3

    def check(self, spec: Ner, files: ModelFiles) -> None:
        known = {tag_of(name).label for name in files.config.get("id2label", {}).values()} - {""}
        if unknown := [label for label in spec.labels if label not in known]:
            raise UsageError(
                f"The model {spec.model} has no label {unknown[0]}. "
                f"Its labels: {', '.join(sorted(known))}."
            )

    def rows(self, spec: Ner, model: "Model", records: Sequence[Record]) -> list[Outcome]:
        reader, size = model.reader, model.reader.room(min(model.window, _WINDOW))
        tags = [tag_of(name) for _, name in sorted(model.config.id2label.items())]
        first = reader.wrap([]).start

        has_label = np.array([bool(tag.label) for tag in tags])

        def entities(own: list[_Sentence], logits: Iterator[Any]) -> Iterator[dict[str, Any]]:
            for offset, tokens, windows in own:
                found = [next(logits)[first : first + len(w)].argmax(1) for w in windows]
                labels = found[0] if len(found) == 1 else joined(windows, found, tags)
                if has_label[labels].any():
                    for label, start, end in spans_of(tokens, labels, tags):
                        place = {"start": offset + start, "end": offset + end}
                        yield {"text": tokens.text[start:end], "label": label, **place}

        def row(record: Record, own: list[_Sentence], logits: list[Any]) -> dict[str, Any]:
            labels, found = record.own(spec).labels, entities(own, iter(logits))
            return {"entities": [each for each in found if not labels or each["label"] in labels]}

        read = _sentences_of([record.text for record in records], reader, size)
        inputs = [[reader.wrap(s.tokens.within(w)) for s in own for w in s.windows] for own in read]
        return [
            found if isinstance(found, Exception) else row(record, own, found)
            for record, own, found in zip(
                records, read, by_record(inputs, model.scores), strict=True
            )
        ]


def _sentences_of(texts: Sequence[str], reader: Reader, size: int) -> list[list[_Sentence]]:
    spans = list(map(sentences_of, texts))
    sentences = [
        text[s.start : s.stop] for text, own in zip(texts, spans, strict=True) for s in own
    ]
    tokenized = iter(reader.tokens_of(sentences))
    return [
        [
            _Sentence(span.start, tokens, windows_of(tokens, size, size // 3))
            for span, tokens in zip(own, tokenized, strict=False)
            if tokens
        ]
        for own in spans
    ]
