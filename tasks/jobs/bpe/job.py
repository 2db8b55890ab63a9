"""train-bpe as a job: count each shard, reduce each partition, merge, export."""

import json
from collections.abc import Sequence
from importlib import import_module

from shardmill.broker.messages import Stage
from shardmill.broker.specs import TrainBpe
from shardmill.tasks.api.context import JobContext
from shardmill.tasks.api.job_type import JobType, Notify, Preparation, reading_stage, reduce_stage
from shardmill.tasks.api.teams import Team
from shardmill.tasks.api.unit import Unit
from shardmill.tasks.corpus.files import File
from shardmill.tasks.corpus.records import Record
from shardmill.tasks.corpus.shards import Shard
from shardmill.tasks.corpus.source import CutFinder
from shardmill.tasks.jobs.bpe import export, kernels
from shardmill.tasks.jobs.bpe.alphabets import Existing
from shardmill.tasks.jobs.bpe.extending import prepare_base
from shardmill.tasks.jobs.bpe.patterns import cut_finder
from shardmill.tasks.jobs.bpe.splitting import splitting_of
from shardmill.tasks.jobs.bpe.weights import settle_weights
from shardmill.tasks.output.manifest import Facts, Receipt

_SHARDS_PER_PARTITION = 4
_MAX_PARTITIONS = 128
_TABLE_BYTES_PER_PARTITION = 16 << 20
_ENGINE_PACE = 3e6


class TrainBpeJob(JobType[TrainBpe]):
    pace = 64e6
    libraries = ("numba", "numpy", "tokenizers")

    def pace_of(self, spec: TrainBpe) -> float:
        return _ENGINE_PACE if spec.pattern or spec.normalize or spec.extend else self.pace

    def prepare(
        self, spec: TrainBpe, first_records: Sequence[Record], notify: Notify
    ) -> Preparation:
        if spec.pattern:
            _ = splitting_of(spec).engine
        return prepare_base(spec) if spec.extend else Preparation()

    def check_files(
        self, spec: TrainBpe, files: Sequence[File], preparation: Preparation, notify: Notify
    ) -> Facts:
        for file in (file for file in files if file.is_counts):
            from shardmill.tasks.jobs.bpe.tables import check_table

            base = Existing(*json.loads(preparation.content)) if spec.extend else None
            check_table(file.path, splitting_of(spec, base), notify)
        return settle_weights(spec, [file.path for file in files], notify)

    def stages(self, spec: TrainBpe, shards: Sequence[Shard]) -> list[Stage]:
        """Partitions are a power of two, or a multiple of the merge's workers, to share evenly."""
        size = sum(shard.size for shard in shards) if spec.from_counts else 0
        wanted = max(-(-len(shards) // _SHARDS_PER_PARTITION), size // _TABLE_BYTES_PER_PARTITION)
        partitions, members = (
            min(1 << wanted.bit_length() - 1, _MAX_PARTITIONS),
            spec.merge_workers or 1,
        )
        partitions = -(-partitions // members) * members
        return [
            reading_stage("count", spec, shards),
            reduce_stage(spec, partitions),
            Stage(name="merge", queue=spec.queue, measure="tokens", total=spec.largest_size),
            Stage(name="export", queue=spec.queue),
        ]

    def files(self, spec: TrainBpe, shards: Sequence[Shard]) -> list[str]:
        return export.file_names(spec)

    def cut_finder(self, spec: TrainBpe) -> CutFinder | None:
        if spec.pattern or spec.normalize or spec.extend:
            return None
        return cut_finder(spec.pretokenizer, spec.special_tokens)

    def assist(self, job: JobContext, team: Team) -> None:
        kernels.load(lambda text: None)
        from shardmill.tasks.jobs.bpe.steps import take_part
        from shardmill.tasks.jobs.bpe.training import History

        take_part(job, team, History(), lambda vocabulary, history: None)

    def run(self, unit: Unit[TrainBpe]) -> Facts:
        kernels.load(unit.observer.notify)
        from shardmill.tasks.jobs.bpe.steps import (
            STEPS,  # Only now: importing it compiles the kernels.
        )

        return STEPS[unit.stage](unit)

    def result(self, receipts: Sequence[Receipt]) -> Facts:
        return receipts[0].facts

    def preload(self) -> None:
        if kernels.are_compiled():  # Else the first unit compiles them, and tells its user.
            import_module("shardmill.tasks.jobs.bpe.steps")


JOB_TYPE = TrainBpeJob()
