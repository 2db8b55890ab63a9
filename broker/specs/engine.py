"""The options that choose what runs a language model: the worker itself, vLLM or an endpoint."""

from collections.abc import Callable, Container, Iterator
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, JsonValue

from shardmill.broker.endpoints import base_url
from shardmill.broker.specs.spec import Spec
from shardmill.broker.specs.transformer import WithTransformer

TOKEN_COUNTS = ("prompt_tokens", "completion_tokens")


class WithEndpoint(WithTransformer):
    """A job whose model may run at an endpoint."""

    #: The job type for each queue whose units hand their work to a server.
    served: ClassVar = {"endpoint": "shardmill.tasks.jobs.neural.served:EndpointJob"}
    tuning_options = (
        *WithTransformer.tuning_options,
        "endpoint",
        "requests_per_minute",
        "tokens_per_minute",
    )

    endpoint: Annotated[str, AfterValidator(base_url)] | None = Field(
        default=None,
        description="Call this OpenAI-compatible server, such as http://127.0.0.1:8000/v1. "
        "--model is then its name for the model, and SHARDMILL_ENDPOINT_KEY the key.",
        json_schema_extra={"metavar": "URL"},
    )
    requests_per_minute: Annotated[int, Field(gt=0)] | None = Field(
        default=None, description="The most requests to the endpoint, from all workers together."
    )
    tokens_per_minute: Annotated[int, Field(gt=0)] | None = Field(
        default=None, description="Likewise the most tokens, of prompts and completions."
    )

    @classmethod
    def all_queues(cls) -> tuple[str, ...]:
        return *super().all_queues(), *cls.served

    @classmethod
    def implementation_on(cls, queue: str) -> str:
        return cls.served.get(queue.partition(".")[0]) or super().implementation_on(queue)

    @property
    def queue_name(self) -> str:
        """An endpoint has its own queue, which only the workers that were given it serve."""
        return f"endpoint.{self.endpoint}" if self.endpoint else super().queue_name

    @property
    def names_model(self) -> bool:
        """Whether a model was given. If not, a Batch file or the endpoint may name it."""
        return "model" in self.model_fields_set

    @property
    def parameters(self) -> dict[str, JsonValue]:
        given = super().parameters.items()
        return {name: value for name, value in given if name != "model" or self.names_model}

    @property
    def inapplicable(self) -> dict[str, str]:
        if self.endpoint:
            for_the_worker = ("revision", "precision")
            return dict.fromkeys(for_the_worker, "has no use beside --endpoint")
        limits = ("requests_per_minute", "tokens_per_minute")
        return dict.fromkeys(limits, "is for --endpoint")

    def changes_since(self, earlier: Spec, *, ignoring: Container[str] = ()) -> Iterator[str]:
        """Leave a model that was not named to its digest, where planning has resolved it."""
        ignored = {name for name, _ in self if name in ignoring}
        both_name_it = (
            isinstance(earlier, WithEndpoint) and earlier.names_model and self.names_model
        )
        if "revision" in ignored and not both_name_it:
            ignored.add("model")
        return super().changes_since(earlier, ignoring=ignored)

    def located(self, absolute: Callable[[str], str]) -> Self:
        return super().located(absolute) if self.names_model and not self.endpoint else self


class WithEngine(WithEndpoint):
    """A job that can prompt a language model, on any engine."""

    served: ClassVar = {
        "vllm": "shardmill.tasks.jobs.neural.on_vllm:VllmJob",
        **WithEndpoint.served,
    }
    tuning_options = (*WithEndpoint.tuning_options, "gpus_per_model")
    summed = TOKEN_COUNTS

    engine: Literal["transformers", "vllm"] = Field(
        default="transformers",
        description="What runs the model on the workers' GPUs. vllm starts vLLM's server there.",
    )
    gpus_per_model: int = Field(
        default=1, gt=0, description="With vllm: the GPUs that share one copy of the model."
    )

    @property
    def queue_name(self) -> str:
        return "vllm" if self.engine == "vllm" else super().queue_name

    @property
    def inapplicable(self) -> dict[str, str]:
        own = {} if self.engine == "vllm" else {"gpus_per_model": "is for --engine vllm"}
        if self.endpoint:
            own["engine"] = "has no use beside --endpoint"
        return super().inapplicable | own
