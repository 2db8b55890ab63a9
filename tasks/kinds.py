"""What the machinery needs to know of a kind of job, and where each kind is found."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Generic

from shardmill.broker.jobs import Stage
from shardmill.tasks.corpus.shards import Shard
from shardmill.tasks.unit import Facts, SpecT, Unit

_MODULES = {"train-bpe": "shardmill.tasks.bpe.job"}


@dataclass(frozen=True)
class Kind(Generic[SpecT]):
    """A kind's module must be quick to import: planning does so, and needs no NLP library."""

    #: The job's stages, between the plan and the finish.
    stages: Callable[[SpecT, Sequence[Shard]], list[Stage]]
    #: The names of the files that it writes.
    files: Callable[[SpecT], list[str]]
    #: For each stage, the function that does one of its units.
    steps: Mapping[str, Callable[[Unit[SpecT]], Facts]]
    #: The libraries whose versions the manifest records.
    libraries: Sequence[str]
    #: Loads what is slow to load, once, before a worker forks its slots.
    preload: Callable[[], None]


def kind_of(job: str) -> Kind[Any]:
    kind: Kind[Any] = import_module(_MODULES[job]).KIND
    return kind
