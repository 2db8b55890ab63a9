"""Labels for a whole text: the mean of its windows' probabilities, each weighed by its tokens."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shardmill.broker.specs import Classify, Sentiment
from shardmill.broker.specs.classify import classified, columns_for
from shardmill.tasks.api import Facts, Notify, Outcome, Preparation, Record, UsageError
from shardmill.tasks.jobs.neural.job_type import NeuralJobType
from shardmill.tasks.jobs.neural.models.batches import by_record
from shardmill.tasks.jobs.neural.models.heads import Head
from shardmill.tasks.jobs.neural.models.resolve import ModelFiles, find_model
from shardmill.tasks.jobs.neural.text.reader import Input, Tokens
from shardmill.tasks.jobs.neural.text.windows import windows_of

if TYPE_CHECKING:
    from shardmill.tasks.jobs.neural.models.model import Model

Numbers = NDArray[np.float64]

_HEAD = Head(
    "AutoModelForSequenceClassification", ("ForSequenceClassification",), "a sequence classifier"
)
_MULTI_LABEL = "multi_label_classification"


class ClassifyJob(NeuralJobType[Classify]):
    head = _HEAD
    cpu_pace = 6e3

    def check(self, spec: Classify, files: ModelFiles) -> None:
        if spec.labels and _entailment_of(files.config) is None:
            raise UsageError(
                f"--labels needs an NLI model, and {spec.model} has no label for entailment. "
                "Leave out --model, or --labels."
            )
        if spec.multi_label and files.config.get("problem_type") == "regression":
            raise UsageError(
                f"{spec.model} gives values and no probabilities. Leave out --multi-label."
            )

    def columns(self, spec: Classify, settings: Facts) -> Facts:
        config = find_model(settings["model"], settings["revision"]).config
        return columns_for(spec.labels or _labels_of(config), _is_multi_label(spec, config))

    def rows(self, spec: Classify, model: "Model", records: Sequence[Record]) -> list[Outcome]:
        config, rows = model.files.config, dict[int, Outcome]()
        # Calls of `run` with other labels share the batches.
        specs = [record.own(spec) for record in records]
        tokens = model.reader.tokens_of([record.text for record in records])
        asked = {own.question: own for own in specs}
        hypotheses = {question: _hypotheses_of(own, model) for question, own in asked.items()}
        inputs = [
            _inputs_of(model, text, hypotheses[own.question])
            for text, own in zip(tokens, specs, strict=True)
        ]
        logits = list(by_record(inputs, model.scores))
        for question, own in asked.items():
            places = [n for n, each in enumerate(specs) if each.question == question]
            labels, is_multi_label = own.labels or _labels_of(config), _is_multi_label(own, config)
            means = _means([inputs[n] for n in places], [logits[n] for n in places], own, config)
            for place, mean in zip(places, means, strict=True):
                rows[place] = (
                    mean
                    if isinstance(mean, Exception)
                    else classified(labels, mean, is_multi_label)
                )
        return [rows[place] for place in range(len(records))]


class SentimentJob(NeuralJobType[Sentiment]):
    """classify, with only the likeliest label."""

    head = _HEAD
    cpu_pace = ClassifyJob.cpu_pace

    def resolve(self, spec: Sentiment, notify: Notify) -> Preparation:
        preparation = super().resolve(spec, notify)
        config = find_model(spec.model, preparation.settings["revision"]).config
        if config.get("problem_type") != _MULTI_LABEL:
            return preparation
        advice = "It can give a text several labels, which classify lists."
        return replace(preparation, description=f"{preparation.description} {advice}")

    def rows(self, spec: Sentiment, model: "Model", records: Sequence[Record]) -> list[Outcome]:
        rows = ClassifyJob().rows(Classify(), model, records)
        return [
            {"label": row["label"], "score": row["score"]} if isinstance(row, dict) else row
            for row in rows
        ]


def _labels_of(config: dict[str, Any]) -> list[str]:
    named = config.get("id2label") or {n: f"LABEL_{n}" for n in range(config.get("num_labels", 2))}
    return [named[number] for number in sorted(named, key=int)]


def _entailment_of(config: dict[str, Any]) -> int | None:
    found = (n for n, name in enumerate(_labels_of(config)) if name.lower().startswith("entail"))
    return next(found, None)


def _is_multi_label(spec: Classify, config: dict[str, Any]) -> bool:
    return spec.multi_label or (not spec.labels and config.get("problem_type") == _MULTI_LABEL)


def _hypotheses_of(spec: Classify, model: "Model") -> list[list[int]]:
    texts = [spec.hypothesis.replace("{}", label) for label in spec.labels]
    return [tokens.ids.tolist() for tokens in model.reader.tokens_of(texts)]


def _inputs_of(
    model: "Model", text: Tokens, hypotheses: list[list[int]]
) -> list[Input] | Exception:
    """Return a text's windows. Zero-shot, each is paired with each label's hypothesis in turn."""
    reader = model.reader
    if not text or text.text.isspace():
        return []
    if not hypotheses:
        return [reader.wrap(text.within(each)) for each in windows_of(text, model.room)]
    if (room := reader.room(model.window, max(hypotheses, key=len))) < model.window // 2:
        return ValueError("A label is too long for the model: it takes over half of its window.")
    windows = map(text.within, windows_of(text, room))
    return [reader.wrap(window, hypothesis) for window in windows for hypothesis in hypotheses]


def _means(
    inputs: Sequence[list[Input] | Exception],
    logits: Sequence[list[NDArray[Any]] | Exception],
    spec: Classify,
    config: dict[str, Any],
) -> list[list[float] | Exception]:
    """Return each text's probability for each label. A blank text has none."""
    step, sound = len(spec.labels) or 1, [own for own in logits if isinstance(own, list) and own]
    means: list[list[float]] = []
    if sound:
        pairs = zip(inputs, logits, strict=True)
        windows = (
            own[::step] for own, found in pairs if isinstance(own, list) and isinstance(found, list)
        )
        weights = np.array([len(window.ids) for own in windows for window in own], np.float64)[
            :, None
        ]
        counts = np.array([len(own) // step for own in sound])
        each = _probabilities(
            np.array([row for own in sound for row in own], np.float64), spec, config
        )
        firsts = counts.cumsum() - counts
        means = (
            np.add.reduceat(each * weights, firsts) / np.add.reduceat(weights, firsts)
        ).tolist()
    found = iter(means)
    return [own if isinstance(own, Exception) else next(found) if own else [] for own in logits]


def _probabilities(logits: Numbers, spec: Classify, config: dict[str, Any]) -> Any:
    """Return a row for each window. Zero-shot, a label's logit is its hypothesis's entailment."""
    if spec.labels:
        entailment = _entailment_of(config) or 0
        contradiction = logits[:, -1 if entailment == 0 else 0] if spec.multi_label else 0
        logits = (logits[:, entailment] - contradiction).reshape(-1, len(spec.labels))
    elif config.get("problem_type") == "regression":
        return logits
    if _is_multi_label(spec, config) or logits.shape[1] == 1:
        return np.exp(-np.logaddexp(0, -logits))
    return np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
