"""Find a job's spec by its name, among the built-in jobs and those of plugins."""

import logging
from collections.abc import Mapping
from functools import cache

from pydantic import ValidationError

from shardmill.broker import plugins
from shardmill.broker.errors import JobFailed, UsageError
from shardmill.broker.specs.spec import Spec

log = logging.getLogger(__name__)

#: A job's name is also that of its command and its queue, so it cannot be one of these.
_RESERVED = {
    *("cancel", "flower", "jobs", "report", "retry", "status", "up", "wait", "worker"),
    *("annotate", "bpe", "control", "cpu", "gpu", "map-gpu", "endpoint", "vllm"),
}


@cache
def spec_type_of(job: str) -> type[Spec]:
    if job not in plugins.names_in(plugins.JOBS):
        raise UsageError(
            f"No installed package has the job {job}. Install the one that registers it under "
            f"the entry point {plugins.JOBS}, on the clients and on the workers."
        )
    found = plugins.load(plugins.JOBS, job)
    is_spec = isinstance(found, type) and issubclass(found, Spec)
    if not is_spec or getattr(found, "job", None) != job or not hasattr(found, "implementation"):
        raise UsageError(
            f"The entry point {job} of {plugins.package_of(plugins.JOBS, job)} must name a spec "
            f'class that has job = "{job}" and an implementation.'
        )
    if job in _RESERVED:
        raise UsageError(f"{job} is one of Shardmill's commands or queues. Rename the job.")
    spec_type: type[Spec] = found
    return spec_type


@cache
def all_spec_types() -> list[type[Spec]]:
    """Return the specs of all jobs that load, and warn of the others."""
    found = []
    for job in plugins.names_in(plugins.JOBS):
        try:
            found.append(spec_type_of(job))
        except UsageError as error:
            log.warning("%s", error)
    return found


def parse_spec(job: str, parameters: Mapping[str, object], *, is_finished: bool = False) -> Spec:
    """Parse a spec that another process has sent, or that any release has stored."""
    spec_type = spec_type_of(job)
    try:
        return spec_type.model_validate(spec_type.upgraded(parameters, is_finished))
    except ValidationError:
        raise JobFailed(
            f"This {job} job comes from another version of "
            f"{plugins.package_of(plugins.JOBS, job)}. Give clients and workers the same."
        ) from None
