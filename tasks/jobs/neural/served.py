"""The jobs whose language model runs in a server: at an endpoint, or in vLLM (`on_vllm.py`)."""

from abc import abstractmethod
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

from shardmill.broker.specs import Embed, Generate
from shardmill.tasks.api import (
    Facts,
    Failure,
    Function,
    Notify,
    Outcome,
    Preparation,
    Record,
    Rows,
    StorageError,
    Unit,
    failure_of,
    key_for,
)
from shardmill.tasks.jobs.neural.embedding.rows import columns_of
from shardmill.tasks.jobs.neural.engines import endpoint
from shardmill.tasks.jobs.neural.engines.backlog import Caller
from shardmill.tasks.jobs.neural.engines.server import test_request
from shardmill.tasks.jobs.neural.llm.driver import BATCH
from shardmill.tasks.jobs.neural.llm.planning import PromptedJobType, driving, with_task


class ServedJobType(PromptedJobType[Any]):
    """A unit streams its shard through the server, beside the other units of its process."""

    # Shards of 0.5 to 2 MB. A server is fed from several at once, so they need not fill it.
    pace, least_shard = 512e3, 512e3
    batch = BATCH
    most_estimated = 128

    @abstractmethod
    def caller(
        self, spec: Any, preparation: Preparation, notify: Notify | None
    ) -> AbstractContextManager[Caller]: ...

    def load(self, spec: Any, preparation: Preparation) -> Function:
        drive = driving(spec, preparation.settings)

        def function(records: Sequence[Record]) -> list[Outcome]:
            with self.caller(spec, preparation, None) as caller:
                return [outcome for _, outcome in drive(caller, records)]

        return function

    def results(self, unit: Unit[Any]) -> Generator[tuple[Record, Rows] | Failure]:
        spec, preparation = unit.spec, Preparation(unit.plan.digests, unit.plan.settings)
        with self.caller(spec, preparation, unit.observer.notify) as caller:
            for item, outcome in driving(spec, preparation.settings)(caller, unit.shard.items()):
                if isinstance(item, Failure):
                    yield item
                elif isinstance(outcome, Exception):
                    yield failure_of(item, outcome)
                else:
                    yield item, outcome


class EndpointJob(ServedJobType):
    def resolve(self, spec: Any, notify: Notify) -> Preparation:
        def name_model() -> Preparation:
            key_for(spec.endpoint)  # It refuses an endpoint that this worker was not given.
            model = spec.model if spec.names_model else endpoint.only_model_of(spec.endpoint)
            description = f"Model: {model}, at {spec.endpoint}."
            return Preparation({"model": model}, {"model": model}, description=description)

        return with_task(spec, name_model)

    def prepare(self, spec: Any, first_records: Sequence[Record], notify: Notify) -> Preparation:
        preparation = super().prepare(spec, first_records, notify)
        test = test_request(
            raw=isinstance(spec, Generate) and spec.raw, embeds=isinstance(spec, Embed)
        )
        with suppress(
            StorageError
        ):  # A job that is finished needs no server, and one that goes on waits.
            endpoint.check_access(spec.endpoint, preparation.settings["model"], notify, test)
        return preparation

    def columns(self, spec: Any, settings: Facts) -> Facts:
        if not isinstance(spec, Embed):
            return {}
        return columns_of(spec, endpoint.dimensions_of(spec.endpoint or "", settings["model"]))

    def trial(self, spec: Any, first_records: Sequence[Record]) -> Facts:
        """Let no new job begin at a URL that has never answered."""
        endpoint.models_of(spec.endpoint)
        return {}

    def caller(self, spec: Any, preparation: Preparation, notify: Notify | None) -> Caller:
        backlog = endpoint.backlog_of(
            spec.endpoint, spec.requests_per_minute, spec.tokens_per_minute
        )
        return Caller(backlog, preparation.settings["model"], notify)
