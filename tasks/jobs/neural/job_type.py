"""What the jobs on transformers share: fix the model when the job is planned, and load that one."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import lru_cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from rich.filesize import decimal

from shardmill.broker.specs import RecordSpec, WithTransformer
from shardmill.tasks.api import (
    Batch,
    Facts,
    Failure,
    Function,
    JobFailed,
    Notify,
    Outcome,
    Preparation,
    Record,
    RecordJobType,
    Unit,
    UsageError,
    current_device,
    storage_errors,
    this_worker,
)
from shardmill.tasks.api import Rows as RecordRows
from shardmill.tasks.jobs.neural.models.architectures import CONVERTIBLE
from shardmill.tasks.jobs.neural.models.heads import Head
from shardmill.tasks.jobs.neural.models.resolve import ModelFiles, find_model
from shardmill.tasks.jobs.neural.models.runtime import (
    TRANSFORMERS,
    Runtime,
    choose_runtime,
    emulation_notice,
)

if TYPE_CHECKING:
    from shardmill.tasks.jobs.neural.models.model import Model

NeuralSpec = TypeVar("NeuralSpec", bound=RecordSpec[Any])

Rows = Callable[["Model", Sequence[Record]], list[Outcome]]
_GPU_SPEEDUP = 32  # Roughly. It only sizes shards.


class NeuralJobType(RecordJobType[NeuralSpec]):
    libraries: Sequence[str] = ("tokenizers", "torch", "transformers")
    batch = Batch(records=4096, size=4 << 20)  # The more there are to sort, the less is padded.

    head: Head
    #: On a CPU, in bytes a second; and the seconds of work that it takes to fill its batches.
    cpu_pace: float
    shard_seconds = 20
    checks_rows = False
    #: Whether the job runs on CTranslate2, and whether its gold score allows int8 as the default.
    converts = likes_int8 = False
    absent_settings: Mapping[str, Any] = {"runtime": TRANSFORMERS}

    def rows(self, spec: NeuralSpec, model: "Model", records: Sequence[Record]) -> list[Outcome]:
        raise NotImplementedError

    def rows_under(self, spec: NeuralSpec, settings: Facts, files: ModelFiles) -> Rows:
        """Return `rows` for one job. Override this to use what the job's plan has fixed."""
        return partial(self.rows, spec)

    def check(self, spec: NeuralSpec, files: ModelFiles) -> None:
        """Refuse options that this model cannot serve."""

    def head_of(self, files: ModelFiles) -> Head:
        return self.head

    @property
    def pace(self) -> float:  # type: ignore[override]
        return self.cpu_pace * (_GPU_SPEEDUP if current_device().kind == "cuda" else 1)

    @property
    def least_shard(self) -> float:  # type: ignore[override]
        return self.pace * self.shard_seconds

    def resolve(self, spec: NeuralSpec, notify: Notify) -> Preparation:
        assert isinstance(spec, WithTransformer)
        files = find_model(spec.model, spec.revision)
        self.check_head(spec, files)
        self.check(spec, files)
        return self.settle(spec, files, notify)

    def check_head(self, spec: NeuralSpec, files: ModelFiles) -> None:
        if not (head := self.head_of(files)).fits(files.config):
            named = files.config["architectures"][0]
            raise UsageError(f"{files.name} is a {named}, and {spec.job} needs {head.description}.")

    def settle(self, spec: NeuralSpec, files: ModelFiles, notify: Notify) -> Preparation:
        """Fetch a model that suits the job, and fix its version and its precision."""
        assert isinstance(spec, WithTransformer)
        device, model_type = current_device(), files.config.get("model_type", "")
        converts = self.converts and model_type in CONVERTIBLE and not files.adapter
        runtime, precision = choose_runtime(
            spec.model,
            model_type,
            spec.precision,
            device,
            converts=converts,
            likes_int8=self.likes_int8,
        )
        _fetch_if_it_fits(files, precision, notify)
        at = f" at {files.revision[:12]}" if files.revision else ""
        description = f"Model: {spec.model}{at}, in {precision}, on {device.name}."
        if emulation := emulation_notice(Runtime(runtime, precision), device):
            description += f" It {emulation}"
        settings = {"model": spec.model, "revision": files.revision}
        return Preparation(
            digests={"model": files.digest, "precision": precision},
            settings=settings | {"runtime": runtime, "precision": precision},
            description=description,
            defaults=() if spec.precision else ("precision",),
        )

    def check_call(self, spec: NeuralSpec, preparation: Preparation) -> None:
        self.check(
            spec,
            _files_of(
                preparation.settings["model"],
                preparation.digests["model"],
                preparation.settings["revision"],
            ),
        )

    def results(self, unit: Unit[NeuralSpec]) -> Generator[tuple[Record, RecordRows] | Failure]:
        if emulation := emulation_notice(_runtime_of(unit.plan.settings), current_device()):
            unit.observer.notify(f"On {this_worker()}, the device {emulation}")
        return super().results(unit)

    def load(self, spec: NeuralSpec, preparation: Preparation) -> Function:
        from shardmill.tasks.jobs.neural.models.loading import using_model

        settings = preparation.settings
        files = find_model(settings["model"], settings["revision"])
        preparation.check_digest("model", files.digest, files.name)
        size = _fetch_if_it_fits(files, settings["precision"], lambda text: None)
        key = (
            files,
            preparation.digests["model"],
            self.head_of(files),
            _runtime_of(settings),
        )

        rows = self.rows_under(spec, settings, files)

        def using() -> AbstractContextManager["Model"]:
            """Borrow the model. Only the cache holds on to it, so that it can be dropped."""
            return using_model(*key, size)

        def function(records: Sequence[Record]) -> list[Outcome]:
            with ExitStack() as stack:
                with storage_errors():  # The model may have to be read again.
                    model = stack.enter_context(using())
                return rows(model, records)

        with using():
            return function

    def preload(self) -> None:
        import_module("shardmill.tasks.jobs.neural.models.loading")


def _runtime_of(settings: Facts) -> Runtime:
    return Runtime(settings["runtime"], settings["precision"])


@lru_cache(maxsize=8)
def _files_of(model: str, digest: str, revision: str | None) -> ModelFiles:
    """Find a model that planning has fixed. The digest tells a folder's versions apart."""
    return find_model(model, revision)


def _fetch_if_it_fits(files: ModelFiles, precision: str, notify: Notify) -> int:
    """Return its size. That of a large model is known before it is fetched."""
    device = current_device()
    if files.size(precision) <= device.model_memory:
        files.fetch_weights(notify)
    if (size := files.size(precision)) > device.model_memory:
        halve = ", --precision bfloat16" if precision == "float32" else ""
        raise JobFailed(
            f"{files.name} takes {decimal(size)} in {precision}, and a worker allows its models "
            f"{decimal(device.model_memory)}. Choose a smaller model{halve}, or a worker with a "
            "larger --model-memory."
        )
    return size
