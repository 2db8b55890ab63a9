"""Records that a client sends in place of files. They wait in the job's output folder."""

from shardmill.broker.folder_names import is_upload
from shardmill.broker.messages import Request
from shardmill.tasks.output.folder import OutputFolder
from shardmill.tasks.output.manifest import Manifest, Plan


def uploads_of(job: Plan | Manifest | None) -> set[str]:
    return {file.path for file in job.inputs if is_upload(file.path)} if job else set()


def has_used_up(
    earlier: Manifest, request: Request, uploads: set[str], folder: OutputFolder
) -> bool:
    """Return whether this very job has finished, and has removed the records that were sent."""
    is_same = uploads == uploads_of(earlier) and not any(
        request.spec.changes_since(earlier.parsed_spec, ignoring={"skip_bad_files"})
    )
    names = [path.removeprefix(f"{folder.url}/") for path in uploads]
    return is_same and not request.overwrite and len(folder.present(names)) < len(names)
