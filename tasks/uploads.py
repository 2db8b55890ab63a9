"""Records that a client sends in place of files. They wait in the job's output folder."""

import re

from shardmill.broker.errors import UsageError
from shardmill.broker.jobs import Request
from shardmill.broker.questions import UPLOADS, UploadQuestion, is_upload
from shardmill.tasks.documents import Manifest, Plan
from shardmill.tasks.folder import OutputFolder
from shardmill.tasks.opening import earlier_job


def store_upload(question: UploadQuestion) -> None:
    folder = OutputFolder(question.output, run="")
    if not re.fullmatch(rf"{re.escape(UPLOADS)}/[\w-]+\.jsonl", question.file):
        raise UsageError(f"{question.file} is no name for records.")
    if question.file.startswith(f"{UPLOADS}/{0:08}"):
        earlier_job(folder)  # Write nothing into a folder that holds something else.
    folder.store_upload(question.file, question.lines.encode())


def uploads_of(job: Plan | Manifest | None) -> set[str]:
    return {file.path for file in job.inputs if is_upload(file.path)} if job else set()


def has_used_up(
    earlier: Manifest, request: Request, uploads: set[str], folder: OutputFolder
) -> bool:
    """Whether this very job has finished, and removed records that were sent for the request."""
    is_same = uploads == uploads_of(earlier) and not any(
        request.spec.changes_since(earlier.parsed_spec, ignoring={"skip_bad_files"})
    )
    names = [path.removeprefix(f"{folder.url}/") for path in uploads]
    return is_same and not request.overwrite and len(folder.present(names)) < len(names)
