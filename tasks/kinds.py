"""What the machinery needs to know of a kind of job, and where each kind is found."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.metadata import version
from typing import Any, Generic

from shardmill.broker.jobs import Stage
from shardmill.broker.specs import Spec
from shardmill.tasks.corpus.files import File
from shardmill.tasks.corpus.records import Record
from shardmill.tasks.corpus.shards import Shard
from shardmill.tasks.corpus.source import CutFinder
from shardmill.tasks.documents import Receipt
from shardmill.tasks.teams import Team
from shardmill.tasks.unit import Facts, Job, SpecT, Unit

#: For each queue, its jobs' modules.
_MODULES = {
    "bpe": {"train-bpe": "bpe.job", "encode": "encode.job"},
    "annotate": {job: f"annotate.{job}" for job in ("tag", "ner", "freq", "summarize", "parse")},
    "generate": {
        job: f"neural.{job}" for job in ("generate", "summarize", "translate", "transcribe")
    },
    "qa": {"qa": "neural.qa"},
    "classify": {job: f"neural.{job}" for job in ("ner", "sentiment")},
}

_EXACT_IN_ANY_VERSION = ("numba", "numpy")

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


class Kind(ABC, Generic[SpecT]):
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

    def assist(self, job: Job, team: Team) -> None:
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


@cache
def versions_of(kind: Kind[Any]) -> dict[str, str]:
    return {name: version(name) for name in ("shardmill", *kind.libraries)}


def other_versions(earlier: Mapping[str, str], kind: Kind[Any]) -> Iterator[tuple[str, str, str]]:
    """The libraries that may now give other results, each with that version and ours."""
    for name, own in versions_of(kind).items():
        then = earlier.get(name, own)
        if name not in _EXACT_IN_ANY_VERSION and then.split(".")[:2] != own.split(".")[:2]:
            yield name, then, own


def kind_of(spec: Spec) -> Kind[Any]:
    return kind_on(spec.queue, spec.job)


def kind_on(queue: str, job: str) -> Kind[Any]:
    kind: Kind[Any] = import_module(f"shardmill.tasks.{_MODULES[queue][job]}").KIND
    return kind
