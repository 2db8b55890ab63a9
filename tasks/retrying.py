"""Open an output folder's job again, for the units that had failed records.

A file may have been mended meanwhile. Then all of its shards are done again, with new bounds.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from shardmill.broker.errors import UsageError
from shardmill.tasks import survey
from shardmill.tasks.corpus.files import File
from shardmill.tasks.corpus.shards import Shard
from shardmill.tasks.documents import Manifest, Plan, Receipt, Units
from shardmill.tasks.folder import MANIFEST, REPORT, OutputFolder, work_file
from shardmill.tasks.kinds import kind_of


def with_mended_files(earlier: Plan | Manifest, now: Plan) -> Plan | Manifest:
    """The earlier job as if it had had today's files. A --limit may now end elsewhere."""
    is_same_list = [file.path for file in earlier.inputs] == [file.path for file in now.inputs]
    if is_same_list and not now.parsed_spec.limit:
        return earlier.model_copy(update={"inputs": now.inputs})
    return earlier


def plan_retry(
    earlier: Plan | Manifest, now: Plan, folder: OutputFolder
) -> tuple[Plan, dict[int, Receipt]]:
    """The plan, and the receipts that stay valid. This writes nothing."""
    changed = {n for n, file in enumerate(now.inputs) if file != earlier.inputs[n]}
    units = _units_of(earlier, folder)
    if units is None:
        return now.model_copy(update={"replaces": earlier.files}), {}
    spec, shards = now.parsed_spec, list(_refitted(units.shards, now.inputs, changed))
    kind = kind_of(spec)
    changes: dict[str, Any] = {
        "settings": earlier.settings,
        "shards": shards,
        "files": kind.files(spec, shards),
        "surveyed": survey.shards_to_survey(shards, spec, kind.needs_lines(spec)),
        "stages": kind.stages(spec, shards),
        "replaces": earlier.replaces if isinstance(earlier, Plan) else [],
    }
    plan = Plan(**dict(now) | changes)
    kept = {
        number: receipt
        for number, receipt in units.receipts.items()
        if changed.isdisjoint(
            range(shards[number].file, shards[number].file + shards[number].files)
        )
    }
    return plan, kept


def reopen(plan: Plan, receipts: dict[int, Receipt], folder: OutputFolder) -> None:
    """Leave in the work folder just what the retry can use."""
    stage = plan.stages[0].name
    sound = {number for number, receipt in receipts.items() if not receipt.records.failed}
    kept = {work_file(stage, number, "") for number in sound}
    folder.remove(name for name in folder.work_files() if name[: name.find(".") + 1] not in kept)
    for numbers in plan.streams.values():  # Its reader must cut a stream where it did before.
        for number in receipts.keys() & numbers if sound.intersection(numbers) else ():
            folder.write(work_file(stage, number, "cut"), b"%d" % receipts[number].records.read)
    for number in sound:
        folder.store(work_file(stage, number, "done"), receipts[number])


def withdraw_result(folder: OutputFolder) -> None:
    """Once the retry's plan is stored, the folder no longer holds a finished job."""
    folder.remove([MANIFEST] + [REPORT] * folder.has_our_report())


def _units_of(earlier: Plan | Manifest, folder: OutputFolder) -> Units | None:
    if isinstance(earlier, Manifest):
        return earlier.units
    present, stage = set(folder.work_files()), earlier.stages[0]
    names = {number: work_file(stage.name, number, "done") for number in range(stage.units)}
    receipts = {n: folder.load(name, Receipt) for n, name in names.items() if name in present}
    return Units(shards=earlier.shards, receipts=receipts)


def _refitted(shards: Sequence[Shard], files: Sequence[File], changed: set[int]) -> Iterator[Shard]:
    """The same number of shards, since a part's name is its shard's number."""
    old_sizes = {shard.file: shard.end for shard in shards}
    for shard in shards:
        own = range(shard.file, shard.file + shard.files)
        size = sum(files[number].size for number in own)
        if changed.isdisjoint(own):
            yield shard
        elif shard.how == "whole":
            yield shard._replace(end=size)
        else:
            start, end = (
                place * size // old_sizes[shard.file] for place in (shard.start, shard.end)
            )
            if start == end:
                raise UsageError(
                    f"{files[shard.file].path} has shrunk too far. Run the job with --overwrite."
                )
            yield shard._replace(start=start, end=end)
