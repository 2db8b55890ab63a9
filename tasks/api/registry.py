"""Find the job type that a spec names, and the versions of the libraries that it runs on."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import version
from pkgutil import resolve_name
from typing import Any

from shardmill.broker.errors import UsageError
from shardmill.broker.plugins import JOBS, package_of
from shardmill.broker.specs import Spec
from shardmill.broker.wording import gist_of, this_worker
from shardmill.tasks.api.job_type import JobType
from shardmill.tasks.api.record_job import RecordJobType

_version = cache(version)


def job_type_of(spec: Spec) -> JobType[Any]:
    return job_type_named(spec.implementation_on(spec.queue_name))


def record_job_type_of(spec: Spec) -> RecordJobType[Any]:
    job_type = job_type_of(spec)
    assert isinstance(job_type, RecordJobType)
    return job_type


@cache
def job_type_named(implementation: str) -> JobType[Any]:
    """Return this process's instance of the job type at "module:Class"."""
    try:
        job_type: JobType[Any] = resolve_name(implementation)()
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        cause = gist_of(error)
        raise UsageError(f"{implementation} does not load on {this_worker()} ({cause}).") from error
    return job_type


def versions_of(spec: Spec) -> dict[str, str]:
    """Return the versions of Shardmill, of the job's own package and of the job's libraries."""
    names = ("shardmill", package_of(JOBS, spec.job), *job_type_of(spec).libraries)
    return {name: _version(name) for name in names}


def other_versions(earlier: Mapping[str, str], spec: Spec) -> Iterator[tuple[str, str, str]]:
    """Yield each library that may now give other results, with its earlier version and ours."""
    exact = job_type_of(spec).exact_libraries
    for name, own in versions_of(spec).items():
        then = earlier.get(name, own)
        if name not in exact and then.split(".")[:2] != own.split(".")[:2]:
            yield name, then, own
