"""train-bpe as a job: count each shard, reduce each partition, merge, export."""

from collections.abc import Callable, Sequence
from importlib import import_module

from shardmill.broker.jobs import Stage
from shardmill.broker.specs import TrainBpe
from shardmill.tasks.bpe import export, kernels
from shardmill.tasks.corpus.shards import Shard, size_of
from shardmill.tasks.kinds import Kind
from shardmill.tasks.unit import Facts, Unit

_MAX_PARTITIONS = 128
_STEPS = "shardmill.tasks.bpe.steps"


def _stages(spec: TrainBpe, shards: Sequence[Shard]) -> list[Stage]:
    size = sum(map(size_of, shards))
    partitions = min(-(-len(shards) // 4), _MAX_PARTITIONS)
    queue = spec.queue
    return [
        Stage(name="count", queue=queue, units=len(shards), measure="bytes", total=size),
        Stage(name="reduce", queue=queue, units=partitions, measure="partitions", total=partitions),
        Stage(name="merge", queue=queue, measure="tokens", total=spec.vocab_size),
        Stage(name="export", queue=queue),
    ]


def _step(name: str) -> Callable[[Unit[TrainBpe]], Facts]:
    """A function of `steps`, which is imported late because that compiles the kernels."""

    def run(unit: Unit[TrainBpe]) -> Facts:
        kernels.load(unit.observer.notify)
        facts: Facts = getattr(import_module(_STEPS), name)(unit)
        return facts

    return run


def _preload() -> None:
    if kernels.are_compiled():  # Else the first unit compiles them, and tells its user.
        import_module(_STEPS)


KIND = Kind(
    stages=_stages,
    files=export.file_names,
    steps={name: _step(name) for name in ("count", "reduce", "merge", "export")},
    libraries=("numba", "numpy"),
    preload=_preload,
)
