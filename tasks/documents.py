"""What a job stores in its output folder: the plan, a receipt for each unit, and the manifest."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from pydantic import JsonValue

from shardmill.broker.jobs import Message, Records, Stage
from shardmill.tasks.corpus.files import File
from shardmill.tasks.corpus.shards import Shard

FORMAT_VERSION: Literal[1] = 1


class Fingerprint(Message):
    """All that decides a job's result. A job resumes only if its fingerprint is the same."""

    format_version: Literal[1]
    job: str
    spec: dict[str, JsonValue]
    inputs: list[File]

    def changes_since(self, earlier: "Fingerprint") -> Iterator[str]:
        if self.job != earlier.job:
            yield f"the job was {earlier.job}"
            return
        for name, now in self.spec.items():
            if (was := earlier.spec.get(name)) != now:
                yield f"{name} was {_shown(was)} and is now {_shown(now)}"
        before = {file.path: file for file in earlier.inputs}
        after = {file.path: file for file in self.inputs}
        yield from (f"{path} is no longer an input" for path in before if path not in after)
        for path, file in after.items():
            if before.get(path) != file:
                yield f"{path} {'has changed' if path in before else 'is a new input'}"
        if before == after and self.inputs != earlier.inputs:
            yield "the inputs are in another order"


class Plan(Fingerprint):
    started: datetime
    shards: list[Shard]
    stages: list[Stage]
    #: The names that the job will write, beside its errors and its manifest.
    files: list[str]
    warnings: list[str]


class Receipt(Message):
    """Proof that a unit is done. It is written after the unit's files."""

    #: Its share of the stage's total.
    done: int
    seconds: float
    records: Records
    #: The lines in each segment that it read, which later place its errors in their files.
    lines: list[int]
    #: Figures for later stages. Those of a job's last stage are the job's result.
    facts: dict[str, JsonValue]
    warnings: list[str]


class Manifest(Fingerprint):
    files: list[str]
    records: Records
    result: dict[str, JsonValue]
    warnings: list[str]
    started: datetime
    finished: datetime
    #: For each stage, the time of all its units together.
    seconds: dict[str, float]
    versions: dict[str, str]


def _shown(value: JsonValue) -> str:
    return json.dumps(value, ensure_ascii=False)
