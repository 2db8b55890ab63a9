"""The jobs that prompt a language model in the worker, with transformers."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from shardmill.broker.specs import Generate, Qa, WithTransformer
from shardmill.tasks.api import Facts, Notify, Outcome, Preparation, Record, UsageError
from shardmill.tasks.jobs.neural.generation.grammars import check_grammar
from shardmill.tasks.jobs.neural.generation.templates import check_template
from shardmill.tasks.jobs.neural.job_type import NeuralJobType, NeuralSpec, Rows
from shardmill.tasks.jobs.neural.llm.constraints import Constraint
from shardmill.tasks.jobs.neural.llm.planning import PromptedJobType, driving, with_task
from shardmill.tasks.jobs.neural.models.heads import LANGUAGE_MODEL, SEQUENCE_TO_SEQUENCE, Head
from shardmill.tasks.jobs.neural.models.resolve import ModelFiles, find_model

if TYPE_CHECKING:
    from shardmill.tasks.jobs.neural.models.model import Model


class InstructableJobType(PromptedJobType[NeuralSpec], NeuralJobType[NeuralSpec]):
    """A job that has its own kind of model, and that prompts an instruction-tuned one instead."""

    def head_of(self, files: ModelFiles) -> Head:
        return LANGUAGE_MODEL if _is_instruction_tuned(files) else self.head

    def resolve(self, spec: NeuralSpec, notify: Notify) -> Preparation:
        assert isinstance(spec, WithTransformer)
        files = find_model(spec.model, spec.revision)
        if _is_instruction_tuned(files):
            if isinstance(spec, Qa) and spec.best:
                raise UsageError("--best needs the scores of an extractive model.")
            return with_task(spec, partial(self.settle, spec, files, notify))
        self.check_head(spec, files)
        self.check(spec, files)
        return self.settle(spec, files, notify)

    def check_call(self, spec: NeuralSpec, preparation: Preparation) -> None:
        """None of these jobs' `call_options` depends on the model."""

    def rows_under(self, spec: NeuralSpec, settings: Facts, files: ModelFiles) -> Rows:
        if _is_instruction_tuned(files):
            return _prompted_rows(spec, settings)
        return super().rows_under(spec, settings, files)


class GenerateJob(PromptedJobType[Generate], NeuralJobType[Generate]):
    head = LANGUAGE_MODEL
    cpu_pace = 200
    shard_seconds = 300

    def head_of(self, files: ModelFiles) -> Head:
        return SEQUENCE_TO_SEQUENCE if files.config.get("is_encoder_decoder") else self.head

    def check(self, spec: Generate, files: ModelFiles) -> None:
        check_template(spec, files)

    def resolve(self, spec: Generate, notify: Notify) -> Preparation:
        return with_task(spec, partial(super().resolve, spec, notify), check_grammar)

    def check_constraint(self, constraint: Constraint | None) -> None:
        if constraint:
            check_grammar(constraint)

    def rows_under(self, spec: Generate, settings: Facts, files: ModelFiles) -> Rows:
        return _prompted_rows(spec, settings)

    def preload(self) -> None:
        import_module("shardmill.tasks.jobs.neural.engines.in_worker")


def _is_instruction_tuned(files: ModelFiles) -> bool:
    is_decoder = not files.config.get("is_encoder_decoder") and LANGUAGE_MODEL.fits(files.config)
    return is_decoder and bool(files.chat_template)


def _prompted_rows(spec: NeuralSpec, settings: Facts) -> Rows:
    from shardmill.tasks.jobs.neural.engines.in_worker import InWorkerEngine

    drive = driving(spec, settings)

    def rows(model: "Model", records: Sequence[Record]) -> list[Outcome]:
        planned = settings.get("date")
        date = datetime.fromisoformat(planned) if planned else datetime.now().astimezone()
        engine = InWorkerEngine(model, settings["model"], date)
        return [outcome for _, outcome in drive(engine, records)]

    return rows
