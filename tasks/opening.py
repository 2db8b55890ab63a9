"""A worker opens a planned job, unless it could not do that job as the others do."""

from pydantic import ValidationError

from shardmill.broker.errors import JobFailed
from shardmill.broker.wording import this_worker
from shardmill.tasks.documents import Plan
from shardmill.tasks.folder import OWNER, PLAN, WORK, OutputFolder
from shardmill.tasks.kinds import kind_of, other_versions
from shardmill.tasks.planning import corpus_of
from shardmill.tasks.unit import Job

_UPGRADE = "Give all workers the same versions, then run the job again."


def open_job(folder: OutputFolder) -> Job:
    if not folder.has(OWNER):
        raise JobFailed(
            f"{folder.url} has lost its {WORK} folder, or {this_worker()} cannot see it. "
            "All workers need the same storage under that name."
        )
    folder.check_owner()
    try:
        plan = folder.load(PLAN, Plan)
    except ValidationError:
        raise JobFailed(
            f"The job was planned in a format that {this_worker()} does not know. {_UPGRADE}"
        ) from None
    return Job(plan, folder, corpus_of(plan))


def check_versions(plan: Plan) -> None:
    """Else one job's parts could come from two versions of a model's code."""
    for name, planned, own in other_versions(plan.versions, kind_of(plan.parsed_spec)):
        raise JobFailed(
            f"The job was planned with {name} {planned}, and {this_worker()} has {own}. {_UPGRADE}"
        )
