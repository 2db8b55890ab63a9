"""Store the records that a client sends in place of files."""

import re

from shardmill.broker.errors import UsageError
from shardmill.broker.folder_names import UPLOADS
from shardmill.broker.rpc.requests import UploadRequest
from shardmill.tasks.lifecycle.resume import earlier_job
from shardmill.tasks.output.folder import OutputFolder


def store_upload(request: UploadRequest) -> None:
    folder = OutputFolder(request.output, run="")
    if not re.fullmatch(rf"{re.escape(UPLOADS)}/[\w-]+\.jsonl", request.file):
        raise UsageError(f"{request.file} is no name for records.")
    if request.file.startswith(f"{UPLOADS}/{0:08}"):
        earlier_job(folder)  # Write nothing into a folder that holds something else.
    folder.store_upload(request.file, request.lines.encode())
