"""ner as a record job."""

import json
from itertools import chain
from typing import Any

from shardmill.broker.specs import Ner
from shardmill.tasks.api import (
    Function,
    Notify,
    Preparation,
    Record,
    RecordJobType,
    UsageError,
    read_text,
)
from shardmill.tasks.jobs.annotate import loading
from shardmill.tasks.jobs.annotate.job_type import SpacyJobType
from shardmill.tasks.jobs.annotate.resolve import find_model
from shardmill.tasks.jobs.annotate.tokens import entities_of

_NEEDED_FOR = {
    **{attribute: attribute.lower() for attribute in ("POS", "TAG", "MORPH", "LEMMA", "DEP")},
    **dict.fromkeys(("IS_SENT_START", "SENT_START"), "sentences"),
}


class NerJob(SpacyJobType[Ner], RecordJobType[Ner]):
    pace = 120e3
    checks_rows = False

    def resolve(self, spec: Ner, notify: Notify) -> Preparation:
        patterns = _read_patterns(spec.patterns) if spec.patterns else []
        model = find_model(spec.model, notify)
        stored = json.dumps(patterns).encode() if patterns else b""
        preparation = loading.prepare_model(model, _needs(patterns), stored)
        labels = sorted({*loading.labels_of(model), *(each["label"] for each in patterns)})
        preparation.settings["labels"] = labels
        self.check_call(spec, preparation)
        return preparation

    def check_call(self, spec: Ner, preparation: Preparation) -> None:
        loading.check_labels(
            spec.labels, preparation.settings["model"], preparation.settings["labels"]
        )

    def load(self, spec: Ner, preparation: Preparation) -> Function:
        pipeline = loading.load_pipeline(
            spec, _needs(json.loads(preparation.content or "[]")), preparation
        )

        def row_of(record: Record, pieces: list[list[dict[str, Any]]]) -> dict[str, Any]:
            labels, found = record.own(spec).labels, chain.from_iterable(pieces)
            return {"entities": [each for each in found if not labels or each["label"] in labels]}

        return lambda records: list(
            map(row_of, records, pipeline.map([record.text for record in records], entities_of))
        )


def _needs(patterns: list[dict[str, Any]]) -> set[str]:
    tokens = (token for each in patterns for token in each["pattern"] if isinstance(token, dict))
    attributes = {name.upper() for token in tokens for name in token}
    return {"entities", *(_NEEDED_FOR[name] for name in attributes & _NEEDED_FOR.keys())}


def _read_patterns(url: str) -> list[dict[str, Any]]:
    patterns = []
    for number, line in enumerate(read_text(url, "--patterns").split("\n"), 1):
        try:
            pattern: Any = json.loads(line)
        except ValueError:
            pattern = {}
        match pattern:
            case {"label": str(label), "pattern": str(what) | list(what)} if label and what:
                patterns.append(pattern)
            case _ if line.strip():
                raise UsageError(
                    f"{url}, line {number}, is no pattern. Write one a line, such as: "
                    '{"label": "ORG", "pattern": "Shardmill"}'
                )
    if not patterns:
        raise UsageError(f"{url} holds no pattern. Add some, or leave out --patterns.")
    return patterns
