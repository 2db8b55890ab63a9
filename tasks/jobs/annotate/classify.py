"""classify with a spaCy text categorizer. A long text's pieces are weighed by their tokens."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from shardmill.broker.specs import Classify
from shardmill.broker.specs.classify import classified, columns_for
from shardmill.tasks.api import Facts, Function, Notify, Preparation, Record, RecordJobType
from shardmill.tasks.jobs.annotate import loading
from shardmill.tasks.jobs.annotate.components import categorizers_of
from shardmill.tasks.jobs.annotate.job_type import SpacyJobType
from shardmill.tasks.jobs.annotate.resolve import find_model

if TYPE_CHECKING:
    from spacy.tokens import Doc

_NEEDS = {"categories"}


class ClassifyJob(SpacyJobType[Classify], RecordJobType[Classify]):
    pace = 200e3
    checks_rows = False

    def resolve(self, spec: Classify, notify: Notify) -> Preparation:
        model = find_model(spec.model, notify)
        preparation, factories = loading.prepare_model(model, _NEEDS), categorizers_of(model)
        own = {
            "labels": [label for name in factories for label in model.meta["labels"][name]],
            "is_multi_label": list(factories.values()) != ["textcat"],
        }
        return replace(preparation, settings=preparation.settings | own)

    def columns(self, spec: Classify, settings: Facts) -> Facts:
        return columns_for(settings["labels"], settings["is_multi_label"])

    def load(self, spec: Classify, preparation: Preparation) -> Function:
        pipeline = loading.load_pipeline(spec, _NEEDS, preparation)
        labels, is_multi_label = (
            preparation.settings[name] for name in ("labels", "is_multi_label")
        )

        def extract(doc: "Doc", offset: int) -> tuple[list[float], int]:
            return [doc.cats[label] for label in labels], len(doc)

        def row_of(record: Record, pieces: list[tuple[list[float], int]]) -> dict[str, Any]:
            if not record.text.strip():
                return classified(labels, [], is_multi_label)
            scores, weights = zip(*pieces, strict=True)
            return classified(labels, np.average(scores, 0, weights).tolist(), is_multi_label)

        def function(records: Sequence[Record]) -> list[dict[str, Any]]:
            return list(map(row_of, records, pipeline.map([r.text for r in records], extract)))

        return function
