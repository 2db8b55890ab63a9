"""train-bpe as a job: count each shard, reduce each partition, merge, export."""

from collections.abc import Sequence
from importlib import import_module

from shardmill.broker.jobs import Stage
from shardmill.broker.specs import TrainBpe
from shardmill.tasks.bpe import export, kernels
from shardmill.tasks.bpe.patterns import cut_finder
from shardmill.tasks.corpus.shards import Shard
from shardmill.tasks.corpus.source import CutFinder
from shardmill.tasks.documents import Receipt
from shardmill.tasks.kinds import Kind, reading_stage, reduce_stage
from shardmill.tasks.unit import Facts, Unit

_SHARDS_PER_PARTITION = 4
_MAX_PARTITIONS = 128


class TrainBpeKind(Kind[TrainBpe]):
    pace = 64e6
    libraries = ("numba", "numpy")

    def stages(self, spec: TrainBpe, shards: Sequence[Shard]) -> list[Stage]:
        return [
            reading_stage("count", spec, shards),
            reduce_stage(spec, shards, _SHARDS_PER_PARTITION, _MAX_PARTITIONS),
            Stage(name="merge", queue=spec.queue, measure="tokens", total=spec.vocab_size),
            Stage(name="export", queue=spec.queue),
        ]

    def files(self, spec: TrainBpe, shards: Sequence[Shard]) -> list[str]:
        return export.file_names(spec)

    def cut_finder(self, spec: TrainBpe) -> CutFinder:
        return cut_finder(spec.pretokenizer, spec.special_tokens)

    def run(self, unit: Unit[TrainBpe]) -> Facts:
        kernels.load(unit.observer.notify)
        from shardmill.tasks.bpe.steps import STEPS  # Only now: importing it compiles the kernels.

        return STEPS[unit.stage](unit)

    def result(self, receipts: Sequence[Receipt]) -> Facts:
        return receipts[0].facts

    def preload(self) -> None:
        if kernels.are_compiled():  # Else the first unit compiles them, and tells its user.
            import_module("shardmill.tasks.bpe.steps")


KIND = TrainBpeKind()
