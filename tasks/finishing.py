"""A job's last unit: gather the errors, write the manifest and remove the work files."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version

from shardmill.broker.jobs import Records, Summary
from shardmill.tasks.documents import Fingerprint, Manifest, Plan, Receipt
from shardmill.tasks.folder import ERRORS, MANIFEST, PLAN, OutputFolder, work_file
from shardmill.tasks.kinds import kind_of
from shardmill.tasks.unit import receipts_of


def finish_job(folder: OutputFolder) -> Manifest:
    if not folder.has(MANIFEST):
        folder.store(MANIFEST, _close_accounts(folder), indent=2)
    folder.remove_work()
    return folder.load(MANIFEST, Manifest)


def summary_of(manifest: Manifest, output: str, *, already_finished: bool = False) -> Summary:
    return Summary(
        output=output,
        files=manifest.files,
        records=manifest.records,
        result=manifest.result,
        warnings=manifest.warnings,
        already_finished=already_finished,
    )


def _close_accounts(folder: OutputFolder) -> Manifest:
    plan = folder.load(PLAN, Plan)
    receipts = {stage.name: list(receipts_of(stage, folder)) for stage in plan.stages}
    reading = plan.stages[0].name
    with folder.create(ERRORS) as file:
        for row in _errors(plan, reading, receipts[reading], folder):
            file.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")
    everything = [receipt for stage in receipts.values() for receipt in stage]
    return Manifest(
        **{name: getattr(plan, name) for name in Fingerprint.model_fields},
        files=plan.files,
        records=sum((receipt.records for receipt in receipts[reading]), Records()),
        result=everything[-1].facts,
        warnings=plan.warnings + [text for receipt in everything for text in receipt.warnings],
        started=plan.started,
        finished=datetime.now(UTC),
        seconds={name: round(sum(r.seconds for r in stage), 3) for name, stage in receipts.items()},
        versions={name: version(name) for name in ("shardmill", *kind_of(plan.job).libraries)},
    )


def _errors(
    plan: Plan, stage: str, receipts: Sequence[Receipt], folder: OutputFolder
) -> Iterator[dict[str, object]]:
    """A unit numbers lines from the start of its segments. Only now are the lines before known."""
    lines_read: Counter[int] = Counter()
    for number, (shard, receipt) in enumerate(zip(plan.shards, receipts, strict=True)):
        if receipt.records.failed:
            with folder.open(work_file(stage, number, "failures")) as failures:
                for index, line_in_segment, reason, own_id in map(json.loads, failures):
                    file = shard[index].file
                    source, line = plan.inputs[file].path, lines_read[file] + line_in_segment
                    record_id = f"{source}:{line}" if own_id is None else own_id
                    yield {"id": record_id, "source": source, "line": line, "error": reason}
        for segment, lines in zip(shard, receipt.lines, strict=True):
            lines_read[segment.file] += lines
