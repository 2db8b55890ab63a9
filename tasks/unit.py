"""One unit's view of its job: what it reads, what it writes and how it commits."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, BinaryIO, Generic, Protocol, TypeVar

from shardmill.broker.jobs import Records, Stage
from shardmill.broker.specs import Spec
from shardmill.tasks.corpus.jsonl import Record
from shardmill.tasks.corpus.reading import open_range
from shardmill.tasks.documents import Plan, Receipt
from shardmill.tasks.folder import OutputFolder, work_file

SpecT = TypeVar("SpecT", bound=Spec)
Facts = dict[str, Any]


class Observer(Protocol):
    def progress(self, done: int) -> None:
        """The unit has done this much, in its stage's measure. Raises if the unit should stop."""

    def notify(self, text: str) -> None:
        """Tell the user something now."""


@dataclass
class Unit(Generic[SpecT]):
    spec: SpecT
    plan: Plan
    folder: OutputFolder
    stage: str
    number: int
    observer: Observer
    #: For the job's summary.
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._files = ExitStack()
        self._done = self._succeeded = self._failed = 0
        self._lines: list[int] = []

    def run(self, step: Callable[["Unit[SpecT]"], Facts]) -> Receipt:
        """Do the step, move its files to their names, and then write the receipt."""
        started = time.monotonic()
        with self._files:
            facts = step(self)
        read = self._succeeded + self._failed
        receipt = Receipt(
            done=self._done,
            seconds=time.monotonic() - started,
            records=Records(read=read, succeeded=self._succeeded, failed=self._failed),
            lines=self._lines,
            facts=facts,
            warnings=self.warnings,
        )
        self.folder.store(work_file(self.stage, self.number, "done"), receipt)
        return receipt

    def progress(self, done: int) -> None:
        self._done = done
        self.observer.progress(done)

    def create(self, name: str) -> BinaryIO:
        """A file that gets this name if the unit succeeds."""
        return self._files.enter_context(self.folder.create(name))

    def create_work(self, kind: str) -> BinaryIO:
        """A file for later stages, which open it with `open_work`."""
        return self.create(work_file(self.stage, self.number, kind))

    def open_work(self, stage: str, number: int, kind: str) -> BinaryIO:
        return self.folder.open(work_file(stage, number, kind))

    def stage_named(self, name: str) -> Stage:
        return next(stage for stage in self.plan.stages if stage.name == name)

    def facts_of(self, stage: str) -> list[Facts]:
        """What each unit of an earlier stage returned."""
        return [receipt.facts for receipt in receipts_of(self.stage_named(stage), self.folder)]

    def records(self) -> Iterator[Record]:
        """The good records of this unit's shard. The others are counted and listed."""
        for index, segment in enumerate(self.plan.shards[self.number]):
            file, before = self.plan.inputs[segment.file], self._done - segment.start
            with open_range(file, segment.start, segment.end, self.spec) as reader:
                for item in reader:
                    if isinstance(item, Record):
                        self._succeeded += 1
                        yield item
                    else:
                        self._failed += 1
                        self._failures.write(json.dumps([index, *item]).encode() + b"\n")
                    self.progress(before + min(reader.position, segment.end))
            file.check_unchanged()
            self._lines.append(reader.lines)
            self.progress(before + segment.end)

    @cached_property
    def _failures(self) -> BinaryIO:
        return self.create_work("failures")


def receipts_of(stage: Stage, folder: OutputFolder) -> Iterator[Receipt]:
    for number in range(stage.units):
        yield folder.load(work_file(stage.name, number, "done"), Receipt)
