"""A job's first unit: decide between starting, resuming, refusing and doing nothing."""

from collections.abc import Callable, Iterator

from shardmill.broker.errors import UsageError
from shardmill.broker.folder_names import (
    ERRORS,
    MANIFEST,
    MODEL,
    OWNER,
    PLAN,
    REPORT,
    WORK,
    is_upload,
)
from shardmill.broker.messages import Request, folder_in_use
from shardmill.broker.wording import some_of
from shardmill.tasks.api.job_type import Notify
from shardmill.tasks.api.registry import job_type_of, other_versions
from shardmill.tasks.lifecycle import survey
from shardmill.tasks.lifecycle.finish import tidy
from shardmill.tasks.lifecycle.plan import Draft, draft_plan
from shardmill.tasks.lifecycle.resume import CHOOSE_ANOTHER, earlier_job
from shardmill.tasks.lifecycle.retry import Retry, as_if_mended, has_no_result, plan_retry
from shardmill.tasks.lifecycle.uploads import has_used_up, uploads_of
from shardmill.tasks.output.folder import OutputFolder
from shardmill.tasks.output.liveness import new_heartbeat
from shardmill.tasks.output.manifest import Manifest, Plan
from shardmill.tasks.storage.filesystems import canonical, lies_in, listing, locate


def start_job(
    request: Request, folder: OutputFolder, is_running: Callable[[str], bool], notify: Notify
) -> Plan | Manifest:
    """Return the plan to follow, or the manifest if the folder holds this job's result already.

    The folder is not touched until every check has passed. `is_running` tells of another run.
    """
    earlier = earlier_job(folder)  # Refuse a wrong folder before a corpus is listed.
    uploads = {path for path in request.inputs if is_upload(path)}
    if isinstance(earlier, Manifest) and has_used_up(earlier, request, uploads, folder):
        folder.remove_uploads(uploads)
        return earlier
    try:
        return _start(request, draft_plan(request, notify), folder, is_running)
    except UsageError:
        folder.remove_uploads(uploads - uploads_of(earlier_job(folder)))
        raise


def _start(
    request: Request, draft: Draft, folder: OutputFolder, is_running: Callable[[str], bool]
) -> Plan | Manifest:
    owner = (folder.read_if_there(OWNER) or b"").decode(errors="replace")
    if owner not in ("", folder.run) and not request.overwrite and is_running(owner):
        raise folder_in_use(owner, folder.url)
    earlier = earlier_job(folder)
    if earlier is None or request.overwrite or _is_false_start(earlier, draft.plan, folder):
        _check_room(draft.plan, earlier, folder)
        folder.take_over(new_heartbeat())
        folder.remove_uploads(uploads_of(earlier) - uploads_of(draft.plan))
        return _begin(draft, earlier, folder)
    is_retry = request.retry and (isinstance(earlier, Plan) or earlier.records.failed > 0)
    compared = as_if_mended(earlier, draft.plan) if is_retry else earlier
    _check_same(draft.plan, compared, folder, goes_on=is_retry or isinstance(earlier, Plan))
    if is_retry:
        retry = plan_retry(earlier, draft.plan, folder)
        folder.take_over(new_heartbeat())
        return _retry(retry, draft, folder) if retry else _begin(draft, earlier, folder)
    if isinstance(earlier, Plan):
        folder.take_over(new_heartbeat())
        return _resume(earlier, draft, folder)
    tidy(folder, earlier)
    if folder.has(OWNER):  # The job was stopped as it tidied up.
        folder.take_over(new_heartbeat())
    folder.remove_work()
    return earlier


def _is_false_start(earlier: Plan | Manifest, plan: Plan, folder: OutputFolder) -> bool:
    """Return whether the user has corrected a job of their own code that had achieved nothing."""
    if earlier.job != plan.job or not job_type_of(plan.parsed_spec).mendable:
        return False
    return bool(changes_between(earlier, plan)) and has_no_result(earlier, folder)


def _retry(retry: Retry, draft: Draft, folder: OutputFolder) -> Plan:
    retry.reopen(folder)
    _store(retry.plan, draft.preparation.content, folder)
    folder.remove([MANIFEST, *_our_report(folder)])
    return retry.plan


def _begin(draft: Draft, earlier: Plan | Manifest | None, folder: OutputFolder) -> Plan:
    plan, old_files = draft.plan, [*_files_of(earlier), *_our_report(folder)]
    folder.remove(folder.work_files())
    if plan.stages[-1].units == 1:  # It can replace the old result when the new one is ready.
        plan = plan.model_copy(update={"replaces": [MANIFEST, *old_files] if old_files else []})
    else:
        folder.remove([*old_files, MANIFEST])  # Until it goes, the manifest tells what is ours.
    return _store(plan, draft.preparation.content, folder)


def _resume(earlier: Plan, draft: Draft, folder: OutputFolder) -> Plan:
    """Keep the shards and their work. Take the options that may change on the way."""
    now, spec = draft.plan, draft.plan.parsed_spec
    surveyed = earlier.surveyed
    if spec.skip_bad_files != earlier.parsed_spec.skip_bad_files:
        stages = tuple(f"{WORK}/{stage}-" for stage in survey.STAGES)
        folder.remove(name for name in folder.work_files() if name.startswith(stages))
        surveyed = survey.shards_to_survey(
            earlier.shards, spec, job_type_of(spec).needs_lines(spec)
        )
    renewed = {"spec": now.spec, "inputs": now.inputs, "versions": now.versions}
    kept = {"settings": now.settings | earlier.settings, "surveyed": surveyed}
    plan = Plan.model_validate(dict(earlier) | renewed | kept)
    return _store(plan, draft.preparation.content, folder)


def _store(plan: Plan, model: bytes, folder: OutputFolder) -> Plan:
    """Store the plan and the model.

    A resume does so too: a killed overwrite may have left its own.
    """
    if model:
        folder.write(MODEL, model)
    folder.store(PLAN, plan)
    return plan


def _our_report(folder: OutputFolder) -> list[str]:
    return [REPORT] if folder.has_our_report() else []


def _files_of(earlier: Plan | Manifest | None) -> list[str]:
    replaced = earlier.replaces if isinstance(earlier, Plan) else []
    return sorted({*earlier.files, *replaced, ERRORS} - {MANIFEST}) if earlier else []


def _check_room(plan: Plan, earlier: Plan | Manifest | None, folder: OutputFolder) -> None:
    _check_reads_survive(plan, earlier, folder)
    if in_the_way := sorted(folder.present(plan.files) - set(_files_of(earlier))):
        raise UsageError(
            f"Shardmill did not write {folder.url}/{in_the_way[0]}. Move it away first."
        )


def _check_reads_survive(plan: Plan, earlier: Plan | Manifest | None, folder: OutputFolder) -> None:
    """Refuse a job that would replace or remove a file that it reads, under whatever name."""
    names = [*plan.files, *_files_of(earlier), MANIFEST, REPORT]
    replaced = {canonical(f"{folder.url}/{name}") for name in names}
    work = canonical(f"{folder.url}/{WORK}")
    for url in _read_by(plan):
        if (place := canonical(url)) in replaced or lies_in(place, work):
            raise UsageError(f"The job would replace its own input {url}. {CHOOSE_ANOTHER}")


def _read_by(plan: Plan) -> Iterator[str]:
    """Yield the corpus, and the files that options name: by themselves, or by a model's folder."""
    yield from (file.path for file in plan.inputs)
    for url in plan.parsed_spec.paths:
        yield url
        if not url.startswith(("http://", "https://")):  # A web server has no folders.
            yield from (f"{url}/{name}" for name in listing(*locate(url)))


def changes_between(earlier: Plan | Manifest, plan: Plan) -> list[str]:
    # Skipping is how a job gets past a bad file. Only --limit could then end somewhere else.
    ends_alike = isinstance(earlier, Manifest) or plan.last == earlier.last
    now_skips = plan.parsed_spec.skip_bad_files and ends_alike
    return list(plan.changes_since(earlier, ignoring="skip_bad_files" if now_skips else ""))


def changes_since_running(request: Request) -> list[str]:
    """Return what makes the request another job than the one that its output folder holds now."""
    plan = draft_plan(request, lambda text: None).plan
    earlier = earlier_job(OutputFolder(request.output, run=""))
    return changes_between(earlier, plan) if earlier else ["its folder is gone"]


def _check_same(
    plan: Plan, earlier: Plan | Manifest, folder: OutputFolder, *, goes_on: bool
) -> None:
    changes = changes_between(earlier, plan)
    if goes_on:  # Between Shardmill's own versions, the format's decides.
        others = other_versions(earlier.versions, plan.parsed_spec)
        changes += [
            f"{name} was {a} and is now {b}" for name, a, b in others if name != "shardmill"
        ]
    if isinstance(earlier, Manifest):
        present = folder.present(earlier.files)
        changes += [f"{name} is missing" for name in earlier.files if name not in present]
    if changes:
        _check_reads_survive(plan, earlier, folder)  # Else --overwrite would be bad advice.
        state = "a finished" if isinstance(earlier, Manifest) else "an unfinished"
        advice = "Choose another output folder, or replace that job with --overwrite."
        if _would_be_retried(earlier, plan):
            advice += " --retry keeps its sound parts, and does only the rest anew."
        raise UsageError(f"{folder.url} holds {state} job, but {some_of(changes, '; ')}. {advice}")


def _would_be_retried(earlier: Plan | Manifest, plan: Plan) -> bool:
    has_work_left = isinstance(earlier, Plan) or earlier.records.failed > 0
    has_changed = bool(changes_between(earlier, plan))
    return has_work_left and has_changed and not changes_between(as_if_mended(earlier, plan), plan)
