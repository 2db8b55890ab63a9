"""Hand a job's rows or errors to its client, a page at a time and while the job still runs."""

from bisect import bisect_left
from contextlib import suppress
from datetime import datetime

from shardmill.broker.errors import JobFailed
from shardmill.broker.folder_names import ERRORS, PLAN, WORK, work_file
from shardmill.broker.rpc.requests import ErrorsRequest, Page, RowsRequest
from shardmill.tasks.corpus.shards import MAX_SHARDS
from shardmill.tasks.lifecycle.failed_records import write_errors
from shardmill.tasks.lifecycle.finish import manifest_of
from shardmill.tasks.lifecycle.resume import open_job, receipts_so_far
from shardmill.tasks.output.folder import OutputFolder
from shardmill.tasks.output.manifest import Plan, Receipt
from shardmill.tasks.output.pages import page_of


def page_of_rows(request: RowsRequest) -> Page:
    """Return a page of rows.

    The cursor is a shard's number, and a byte or a row group of its part.
    """
    folder, (number, offset) = OutputFolder(request.output, request.job_id), request.cursor
    if request.is_done:
        if not (manifest := manifest_of(folder, request.started)):
            raise _replaced(folder)
        place = bisect_left(manifest.files, number, key=_number_of)
        if place == len(manifest.files) or not manifest.files[place].startswith("part-"):
            return Page(lines="", cursor=None)
        name = manifest.files[place]
        number = _number_of(name)
    else:
        try:
            receipt = folder.load(work_file(request.job, number, "done"), Receipt)
        except FileNotFoundError:  # Not yet, or no more: the client asks again.
            return Page(lines="", cursor=request.cursor)
        if not receipt.files:
            return Page(lines="", cursor=(number + 1, 0))
        [name] = receipt.files
    with folder.open(name) as file:
        lines, is_last, after = page_of(file, name, offset)
    _check_not_replaced(folder, request.started)
    return Page(lines=lines.decode(), cursor=(number + 1, 0) if is_last else (number, after))


def page_of_errors(request: ErrorsRequest) -> Page:
    folder, (_, offset) = OutputFolder(request.output, request.job_id), request.cursor
    manifest = manifest_of(folder, request.started)
    name = manifest.name_of(ERRORS) if manifest else f"{WORK}/{ERRORS}"
    if not manifest:
        if not folder.is_ours():
            raise _replaced(folder)
        if offset == 0:
            _gather_errors_so_far(folder, name)
    with folder.open(name) as file:
        lines, is_last, after = page_of(file, name, offset)
    _check_not_replaced(folder, request.started)
    return Page(lines=lines.decode(), cursor=None if is_last else (0, after))


def _gather_errors_so_far(folder: OutputFolder, name: str) -> None:
    """Write the failed records of a job that stopped, from the shards that are done."""
    job = open_job(folder)
    receipts = receipts_so_far(folder, job.plan.stages[0])
    # The list ends at an unfinished range of a changed file, whose lines cannot be counted.
    with folder.create(name) as file, suppress(JobFailed):
        write_errors(job, receipts, file)


def _number_of(part: str) -> int:
    """Return a part's number. A job's other files come after its parts."""
    if not part.startswith("part-"):
        return MAX_SHARDS
    return int(part.removeprefix("part-").partition(".")[0])


def _check_not_replaced(folder: OutputFolder, started: datetime) -> None:
    """Raise if the folder no longer holds this job, since the page just read may be another's."""
    if folder.is_ours() or manifest_of(folder, started):
        return
    if not (folder.has(PLAN) and folder.load(PLAN, Plan).started == started):
        raise _replaced(folder)


def _replaced(folder: OutputFolder) -> JobFailed:
    return JobFailed(
        f"This job's output in {folder.url} has been removed, or replaced by a later job such as "
        "its retry."
    )
