"""A job's first unit: decide between starting, resuming, refusing and doing nothing."""

from collections.abc import Sequence
from datetime import UTC, datetime

from pydantic import ValidationError

from shardmill.broker.errors import UsageError
from shardmill.broker.jobs import Request
from shardmill.tasks.corpus.files import list_files
from shardmill.tasks.corpus.reading import check_usable
from shardmill.tasks.corpus.shards import cut
from shardmill.tasks.documents import FORMAT_VERSION, Manifest, Plan
from shardmill.tasks.folder import ERRORS, MANIFEST, OWNER, PLAN, WORK, OutputFolder
from shardmill.tasks.kinds import kind_of


def plan_job(request: Request, folder: OutputFolder) -> Plan | Manifest:
    """Return the plan to follow, or the manifest if the folder holds this job's result already.

    The folder is not touched until every check has passed.
    """
    earlier = _earlier_job(folder)
    plan = _new_plan(request)
    if earlier and not request.overwrite:
        _check_same(plan, earlier, folder)
        if isinstance(earlier, Manifest):
            if folder.has(OWNER):  # The job was stopped as it tidied up.
                folder.remove_work()
        else:
            folder.take_over()
        return earlier

    check_usable(plan.inputs, request.spec)
    ours = [*earlier.files, ERRORS, MANIFEST] if earlier else []
    for name in plan.files:
        if name not in ours and folder.has(name):
            raise UsageError(f"Shardmill did not write {folder.url}/{name}. Move it away first.")
    folder.take_over()
    folder.empty_work()
    for name in ours:  # The manifest goes last: until then it tells which files are ours.
        folder.remove(name)
    folder.store(PLAN, plan)
    return plan


def _new_plan(request: Request) -> Plan:
    spec, kind = request.spec, kind_of(request.job)
    files, passed_over = list_files(request.inputs, request.output)
    shards = cut(files, spec.shard_size)
    return Plan(
        format_version=FORMAT_VERSION,
        job=request.job,
        spec=request.parameters,
        inputs=files,
        started=datetime.now(UTC),
        shards=shards,
        stages=kind.stages(spec, shards),
        files=kind.files(spec),
        warnings=[f"Passed over, as not JSONL: {_some_of(passed_over)}."] if passed_over else [],
    )


def _earlier_job(folder: OutputFolder) -> Plan | Manifest | None:
    """What an earlier run left in the folder. Anything else in it is a reason to refuse."""
    if folder.is_file():
        raise UsageError(f"{folder.url} is a file. Give a new or an empty folder as the output.")
    try:
        if folder.has(MANIFEST):
            return folder.load(MANIFEST, Manifest)
        if folder.has(PLAN):
            return folder.load(PLAN, Plan)
    except ValidationError:
        raise UsageError(
            f"{folder.url} holds a manifest or a plan that this version of Shardmill did not "
            "write. Give a new or an empty folder as the output."
        ) from None
    if folder.has(OWNER):  # A run was stopped before it stored its plan.
        return None
    if foreign := [name for name in folder.names() if name != WORK or folder.names(WORK)]:
        raise UsageError(
            f"{folder.url} holds something else ({_some_of(foreign)}). "
            "Give a new or an empty folder as the output."
        )
    return None


def _check_same(plan: Plan, earlier: Plan | Manifest, folder: OutputFolder) -> None:
    changes = list(plan.changes_since(earlier))
    if isinstance(earlier, Manifest):
        changes += [f"{name} is missing" for name in earlier.files if not folder.has(name)]
    if changes:
        state = "a finished" if isinstance(earlier, Manifest) else "an unfinished"
        raise UsageError(
            f"{folder.url} holds {state} job, but {_some_of(changes, '; ')}. "
            "Choose another output folder, or replace that job with --overwrite."
        )


def _some_of(items: Sequence[str], separator: str = ", ") -> str:
    more = [f"and {len(items) - 5:,} more"] if len(items) > 5 else []
    return separator.join([*items[:5], *more])
