"""Extractive summaries: the sentences whose keywords weigh most, verbatim and in their order."""

from collections import Counter
from collections.abc import Sequence
from heapq import nlargest
from typing import TYPE_CHECKING, NamedTuple

from shardmill.broker.specs import Summarize
from shardmill.tasks.api import Function, Notify, Preparation, RecordJobType
from shardmill.tasks.jobs.annotate import loading
from shardmill.tasks.jobs.annotate.job_type import SpacyJobType
from shardmill.tasks.jobs.annotate.resolve import find_model

if TYPE_CHECKING:
    from spacy.tokens import Doc

_KEYWORDS = {"PROPN", "ADJ", "NOUN", "VERB"}
_FEWEST_WORDS = 10  # A shorter sentence counts as this long, or a heading would beat any other.


class Candidate(NamedTuple):
    text: str
    keywords: list[str]
    words: int


def candidates_of(doc: "Doc", offset: int) -> list[Candidate]:
    return [
        Candidate(
            sentence.text.strip(),
            [token.lower_ for token in sentence if token.pos_ in _KEYWORDS and not token.is_stop],
            sum(not (token.is_punct or token.is_space) for token in sentence),
        )
        for sentence in doc.sents
        if sentence.text.strip()
    ]


def summary_of(sentences: Sequence[Candidate], spec: Summarize) -> str:
    """Return the best sentences, in their order.

    A keyword weighs its count. Dividing by the largest count, as is usual, would change no rank.
    """
    counts = Counter(keyword for sentence in sentences for keyword in sentence.keywords)

    def rank(place: int) -> tuple[float, int]:
        sentence = sentences[place]
        weight = sum(counts[keyword] for keyword in sentence.keywords)
        scores = {"sum": weight, "mean": weight / max(sentence.words, _FEWEST_WORDS), "lead": 0}
        return scores[spec.scoring], -place

    best = nlargest(spec.sentences, range(len(sentences)), key=rank)
    return " ".join(sentences[place].text for place in sorted(best))


class SummarizeJob(SpacyJobType[Summarize], RecordJobType[Summarize]):
    pace = 80e3
    checks_rows = False

    def resolve(self, spec: Summarize, notify: Notify) -> Preparation:
        return loading.prepare_model(find_model(spec.model, notify), _needs(spec))

    def load(self, spec: Summarize, preparation: Preparation) -> Function:
        pipeline = loading.load_pipeline(spec, _needs(spec), preparation)
        return lambda records: [
            {"summary": summary_of([each for piece in pieces for each in piece], spec)}
            for pieces in pipeline.map([record.text for record in records], candidates_of)
        ]


def _needs(spec: Summarize) -> set[str]:
    return {"sentences"} if spec.scoring == "lead" else {"sentences", "pos"}
