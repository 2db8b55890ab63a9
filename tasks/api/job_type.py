"""What the machinery needs to know of a kind of job, and where each kind is found."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic

from shardmill.broker.messages import Stage
from shardmill.broker.specs import Spec
from shardmill.tasks.api.context import JobContext
from shardmill.tasks.api.teams import Team
from shardmill.tasks.api.unit import SpecT, Unit
from shardmill.tasks.corpus.files import File
from shardmill.tasks.corpus.records import Record
from shardmill.tasks.corpus.shards import Shard
from shardmill.tasks.corpus.source import CutFinder
from shardmill.tasks.output.manifest import Facts, Receipt

#: Tells the user something now.
Notify = Callable[[str], None]


@dataclass(frozen=True)
class Preparation:
    """What planning fixes, so that all units work alike."""

    #: Of what the job depends on beside its corpus. A change refuses a resume.
    digests: dict[str, str] = field(default_factory=dict)
    #: These go into the plan and the manifest.
    settings: Facts = field(default_factory=dict)
    #: A tokenizer, a grammar or the like. It goes into the work folder, for all workers to use.
    content: bytes = b""
    #: What was chosen, for the user to read.
    description: str = ""


class JobType(ABC, Generic[SpecT]):
    """A kind's module must be quick to import: planning does so, and runs no model."""

    #: Roughly the bytes of text that one slot gets through in a second. Shards are cut to suit it.
    pace: float
    #: The bytes that a shard needs to fill the job's batches.
    least_shard: float = 0
    #: Those whose versions the manifest records.
    libraries: Sequence[str]

    @abstractmethod
    def stages(self, spec: SpecT, shards: Sequence[Shard]) -> list[Stage]:
        """The first is the one that reads the corpus: see `reading_stage`."""

    @abstractmethod
    def files(self, spec: SpecT, shards: Sequence[Shard]) -> list[str]:
        """The names that the job may write."""

    @abstractmethod
    def run(self, unit: Unit[SpecT]) -> Facts:
        """Do one unit of one of the stages."""

    @abstractmethod
    def result(self, receipts: Sequence[Receipt]) -> Facts:
        """The job's figures, from the receipts of its last stage."""

    @abstractmethod
    def preload(self) -> None:
        """Load what is slow to load, once, before a worker forks its slots."""

    def prepare(self, spec: SpecT, first_records: Sequence[Record], notify: Notify) -> Preparation:
        return Preparation()

    def check_files(
        self, spec: SpecT, files: Sequence[File], preparation: Preparation, notify: Notify
    ) -> Facts:
        """Refuse inputs that do not fit the options. Return the settings that follow from them."""
        return {}

    def pace_of(self, spec: SpecT) -> float:
        return self.pace

    def assist(self, job: JobContext, team: Team) -> None:
        """Work as a member of the team that a unit has called."""
        raise NotImplementedError

    def needs_lines(self, spec: SpecT) -> bool:
        """Whether each record's line must be known while it is read."""
        return False

    def cut_finder(self, spec: SpecT) -> CutFinder | None:
        """For a job that can take an overlarge text in pieces."""
        return None


def reading_stage(name: str, spec: Spec, shards: Sequence[Shard]) -> Stage:
    size = sum(shard.size for shard in shards)
    return Stage(name=name, queue=spec.queue, units=len(shards), measure="bytes", total=size)


def reduce_stage(spec: Spec, units: int) -> Stage:
    return Stage(name="reduce", queue=spec.queue, units=units, measure="partitions", total=units)
