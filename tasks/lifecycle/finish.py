"""A job's last unit: gather the errors, and write the manifest."""

import socket
from datetime import UTC, datetime
from functools import lru_cache

from shardmill.broker.errors import JobFailed
from shardmill.broker.folder_names import ERRORS, MANIFEST
from shardmill.broker.messages import Records, Summary
from shardmill.broker.wording import some_of
from shardmill.tasks.api.context import JobContext
from shardmill.tasks.api.registry import job_type_of, versions_of
from shardmill.tasks.corpus.records import half_pairs_warning
from shardmill.tasks.lifecycle.failed_records import write_errors
from shardmill.tasks.lifecycle.resume import open_job
from shardmill.tasks.lifecycle.uploads import uploads_of
from shardmill.tasks.output.folder import OutputFolder
from shardmill.tasks.output.manifest import Fingerprint, Manifest, Units

_MOST_WARNINGS = 20


def finish_job(folder: OutputFolder, started: datetime) -> Manifest:
    manifest = manifest_of(folder, started)
    if manifest is None:
        manifest = _close_accounts(open_job(folder))
        if not manifest.records.failed:
            folder.remove_journal()
        folder.store(MANIFEST, manifest, indent=2)
    if folder.is_ours():
        tidy(folder, manifest)
    return manifest


def tidy(folder: OutputFolder, manifest: Manifest) -> None:
    """Remove the records that a client sent, unless a retry may need them."""
    if not manifest.records.failed:
        folder.remove_uploads(uploads_of(manifest), and_abandoned=True)


def manifest_of(folder: OutputFolder, started: datetime) -> Manifest | None:
    """Return the manifest of the job that was started then, if it has written one."""
    stamp = folder.stamp(MANIFEST)
    manifest = _manifest_at(folder.url, stamp) if stamp else None
    return manifest if manifest and manifest.started == started else None


@lru_cache(maxsize=4)
def _manifest_at(output: str, stamp: str) -> Manifest:
    """Load a manifest once for each `stamp`. It can list 100,000 files, and each page needs it."""
    return OutputFolder(output, run="").load(MANIFEST, Manifest)


def summary_of(manifest: Manifest, output: str, *, already_finished: bool = False) -> Summary:
    more = len(manifest.warnings) - _MOST_WARNINGS
    rest = [f"{MANIFEST} has {more:,} more warnings."] if more > 0 else []
    return Summary(
        output=output,
        files=manifest.files,
        records=manifest.records,
        result=manifest.result,
        warnings=manifest.warnings[:_MOST_WARNINGS] + rest,
        already_finished=already_finished,
        host=socket.gethostname(),
    )


def _close_accounts(job: JobContext) -> Manifest:
    plan, job_type = job.plan, job_type_of(job.plan.parsed_spec)
    receipts = {stage.name: list(job.receipts_of(stage)) for stage in plan.stages}
    reading, last = receipts[plan.stages[0].name], receipts[plan.stages[-1].name]
    files = [name for receipt in last for name in receipt.files]
    present = job.folder.present({*files, *plan.files})
    if missing := [name for name in files if name not in present]:
        raise JobFailed(
            f"{job.folder.url} has lost {some_of(missing)}. Start the job anew with --overwrite."
        )
    # A run without --skip-bad-files may have written parts for a file that is now skipped.
    job.folder.remove(present & set(plan.files) - set(files))
    for name, content in job_type.summaries(plan.parsed_spec, last).items():
        job.folder.write(name, content)
        files.append(name)
    with job.folder.create(ERRORS) as file:
        write_errors(job, dict(enumerate(reading)), file)
    warnings = [
        text for stage in receipts.values() for receipt in stage for text in receipt.warnings
    ]
    if mended := [receipt for receipt in reading if receipt.mended]:
        count = sum(receipt.mended for receipt in mended)
        warnings.insert(0, half_pairs_warning(count, mended[0].first_mended))
    records = sum((receipt.records for receipt in reading), Records())
    units = Units(shards=plan.shards, receipts=dict(enumerate(reading)))
    return Manifest(
        **{name: getattr(plan, name) for name in Fingerprint.model_fields},
        settings=plan.settings,
        files=files,
        records=records,
        result=job_type.result(last),
        warnings=plan.warnings + warnings,
        started=plan.started,
        finished=datetime.now(UTC),
        seconds={name: round(sum(r.seconds for r in stage), 3) for name, stage in receipts.items()},
        versions=plan.versions or versions_of(plan.parsed_spec),
        units=units if records.failed and len(plan.stages) == 1 else None,
    )
