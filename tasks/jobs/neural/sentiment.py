"""A label for a whole text: the mean of its windows' probabilities, each weighed by its tokens."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shardmill.broker.specs import Sentiment
from shardmill.tasks.api import Outcome, Record
from shardmill.tasks.jobs.neural.job_type import NeuralJobType
from shardmill.tasks.jobs.neural.models.batches import by_record
from shardmill.tasks.jobs.neural.models.heads import Head
from shardmill.tasks.jobs.neural.text.reader import Input
from shardmill.tasks.jobs.neural.text.windows import windows_of

if TYPE_CHECKING:
    from shardmill.tasks.jobs.neural.models.model import Model


def _probabilities(logits: NDArray[Any], problem: str | None) -> Any:
    if problem == "regression":
        return logits
    if problem == "multi_label_classification" or logits.shape[1] == 1:
        return np.exp(-np.logaddexp(0, -logits))
    return np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


class SentimentJob(NeuralJobType[Sentiment]):
    head = Head(
        "AutoModelForSequenceClassification",
        ("ForSequenceClassification",),
        "a sequence classifier",
    )
    cpu_pace = 6e3

    def rows(self, spec: Sentiment, model: "Model", records: Sequence[Record]) -> list[Outcome]:
        reader = model.reader

        def inputs_of(record: Record) -> list[Input]:
            tokens = reader.tokens(record.text)
            if not (tokens and record.text.strip()):
                return []
            return [
                reader.wrap(tokens.within(w)) for w in windows_of(tokens, reader.room(model.window))
            ]

        def row(own: list[Input], logits: list[NDArray[Any]]) -> dict[str, Any]:
            if not own:
                return {"label": None, "score": None}
            each = _probabilities(np.array(logits, np.float64), model.config.problem_type)
            mean = np.average(each, axis=0, weights=[len(window.ids) for window in own])
            label = model.config.id2label[int(mean.argmax())]
            return {"label": label, "score": round(float(mean.max()), 4)}

        inputs = list(map(inputs_of, records))
        return [
            logits if isinstance(logits, Exception) else row(own, logits)
            for own, logits in zip(inputs, by_record(inputs, model.scores), strict=True)
        ]
