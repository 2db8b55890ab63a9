"""The job's implementation, which only workers import."""

import re

from shardmill.tasks.api import Function, Outcome, Preparation, RecordJobType, sentences_of
from shardmill_readability import Readability


class ReadabilityJob(RecordJobType[Readability]):
    def load(self, spec: Readability, preparation: Preparation) -> Function:
        # A job with a model would load it here. This runs once in each process.
        return lambda records: [_measure(record.text, spec.long_word) for record in records]


def _measure(text: str, long_word: int) -> Outcome:
    if not (words := re.findall(r"\w+", text)):
        return ValueError("It has no words.")
    sentences, long_words = len(sentences_of(text)), sum(len(w) >= long_word for w in words)
    lix = len(words) / sentences + 100 * long_words / len(words)
    return {"words": len(words), "sentences": sentences, "lix": round(lix, 1)}
