"""Find a spec's implementation, and the versions of the libraries that it runs on."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import version
from typing import Any

from shardmill.broker.specs import Spec
from shardmill.tasks.api.job_type import JobType
from shardmill.tasks.api.record_job import RecordJobType

#: For each queue, its jobs' modules.
_MODULES = {
    "bpe": {"train-bpe": "bpe.job", "encode": "encode.job"},
    "annotate": {job: f"annotate.{job}" for job in ("tag", "ner", "freq", "summarize", "parse")},
    "generate": {
        job: f"neural.{job}" for job in ("generate", "summarize", "translate", "transcribe")
    },
    "qa": {"qa": "neural.qa"},
    "classify": {job: f"neural.{job}" for job in ("ner", "sentiment")},
}

_EXACT_IN_ANY_VERSION = ("numba", "numpy")


@cache
def versions_of(job_type: JobType[Any]) -> dict[str, str]:
    return {name: version(name) for name in ("shardmill", *job_type.libraries)}


def other_versions(
    earlier: Mapping[str, str], job_type: JobType[Any]
) -> Iterator[tuple[str, str, str]]:
    """The libraries that may now give other results, each with that version and ours."""
    for name, own in versions_of(job_type).items():
        then = earlier.get(name, own)
        if name not in _EXACT_IN_ANY_VERSION and then.split(".")[:2] != own.split(".")[:2]:
            yield name, then, own


def job_type_of(spec: Spec) -> JobType[Any]:
    return job_type_on(spec.queue, spec.job)


def job_type_on(queue: str, job: str) -> JobType[Any]:
    job_type: JobType[Any] = import_module(f"shardmill.tasks.jobs.{_MODULES[queue][job]}").JOB_TYPE
    return job_type


def record_job_type_of(spec: Spec) -> RecordJobType[Any]:
    job_type = job_type_of(spec)
    assert isinstance(job_type, RecordJobType)
    return job_type
