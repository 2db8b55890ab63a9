"""Four ways to get spaCy's own results in less time. The tests hold each to plain spaCy."""

from collections.abc import Sequence
from typing import Any

from spacy.language import Language
from spacy.matcher import Matcher
from spacy.pipeline import AttributeRuler, Lemmatizer
from spacy.tokens import Doc, Span
from thinc.api import Model, NumpyOps

from shardmill.tasks.jobs.annotate.internals import set_token_attrs

_OWN_ATTRIBUTES = {"TAG", "POS", "DEP", "MORPH", "LEMMA", "LOWER", "ORTH", "IS_SPACE"}
_MOST_REMEMBERED = 50_000
_FEWEST_IN_STEP = 3


def multiply_with_numpy(nlp: Language) -> None:
    """Send matrix products to NumPy's BLAS, which has kernels for today's processors."""
    ops = NumpyOps(use_blis=False)
    for _, component in nlp.pipeline:
        if isinstance(model := getattr(component, "model", None), Model):
            for layer in model.walk():
                layer.ops = ops


def look_lemmas_up_in_sets(nlp: Language) -> None:
    """Turn the rule lemmatizer's word lists into sets.

    It would search 50,000 nouns for each word.
    """
    for _, component in nlp.pipeline:
        if isinstance(component, Lemmatizer) and component.mode == "rule":
            index = component.lookups.get_table("lemma_index", {})
            for pos, lemmas in list(index.items()):
                if isinstance(lemmas, list | tuple):
                    index[pos] = frozenset(lemmas)


def recognize_entities(recognizer: Any, docs: Sequence[Doc]) -> None:
    """Run the recognizer's own model and moves, with the loop over steps in Python.

    Its compiled loop drops the GIL, and then takes it back to check for an error once per label
    and token, which is half of its time. Here it is held, and a step is shared by all the docs.
    """
    is_worth_it = sum(map(len, docs)) >= _FEWEST_IN_STEP * max(map(len, docs)) > 0
    if not is_worth_it or any(doc.has_annotation("ENT_IOB") for doc in docs):
        recognizer.set_annotations(docs, recognizer.predict(docs))
        return
    states = recognizer.moves.init_batch(docs)
    step = recognizer.model.predict(docs)
    unfinished = [state for state in states if not state.is_final()]
    while unfinished:
        unfinished = recognizer.transition_states(unfinished, step.predict(unfinished))
    step.clear_memory()
    recognizer.set_annotations(docs, states)


class RememberingRuler:
    """An attribute ruler that tries its one-token rules once for each kind of token.

    spaCy tries all of its 179 English rules on every token, for a fifth of the pipeline's time.
    """

    def __init__(self, ruler: AttributeRuler) -> None:
        self._ruler = ruler
        self._simple, self._others = Matcher(ruler.vocab), Matcher(ruler.vocab)
        self._rule_of: dict[int, int] = {}
        attributes = {"TAG"}
        for number, rule in enumerate(ruler.patterns):
            patterns: Any = rule["patterns"]
            used = {name for pattern in patterns for token in pattern for name in token}
            is_simple = used <= _OWN_ATTRIBUTES and all(len(pattern) == 1 for pattern in patterns)
            (self._simple if is_simple else self._others).add(str(number), patterns)
            attributes |= used if is_simple else set()
            self._rule_of[ruler.vocab.strings[str(number)]] = number
        self._attributes: Any = [*sorted(attributes), "IS_SPACE"]
        self._remembered: dict[tuple[int, ...], list[int]] = {}

    def __call__(self, doc: Doc) -> Doc:
        if len(self._remembered) > _MOST_REMEMBERED:
            self._remembered.clear()
        found = self._matches(self._others, doc)
        for at, kind in enumerate(map(tuple, doc.to_array(self._attributes).tolist())):
            if (rules := self._remembered.get(kind)) is None:
                matches = self._matches(self._simple, doc[at : at + 1])
                rules = self._remembered[kind] = [rule for rule, _, _ in matches]
            found += [(rule, at, at + 1) for rule in rules]
        for rule, start, end in sorted(found):  # A later rule overrides an earlier one.
            token = doc[range(start, end)[self._ruler.indices[rule]]]
            set_token_attrs(token, self._ruler.attrs[rule])
        return doc

    def _matches(self, matcher: Any, tokens: Doc | Span) -> list[tuple[int, int, int]]:
        matches = matcher(tokens, allow_missing=True) if len(matcher) else []
        return [(self._rule_of[key], start, end) for key, start, end in matches]
