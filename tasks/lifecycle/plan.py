"""From a request to a plan. This reads the inputs, and writes nothing."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from shardmill.broker.errors import UsageError
from shardmill.broker.messages import Request
from shardmill.broker.specs import Spec
from shardmill.broker.wording import some_of
from shardmill.tasks.api.job_type import Notify, Preparation
from shardmill.tasks.api.registry import job_type_of, versions_of
from shardmill.tasks.corpus.files import File
from shardmill.tasks.corpus.formats import format_name_of, format_of
from shardmill.tasks.corpus.listing import list_files
from shardmill.tasks.corpus.probe import first_records
from shardmill.tasks.corpus.reading import Corpus
from shardmill.tasks.corpus.shards import cut, packing_of
from shardmill.tasks.lifecycle.survey import shards_to_survey
from shardmill.tasks.output.manifest import FORMAT_VERSION, Facts, Plan

_SECONDS_WORTH_A_COMMIT = 0.5  # On an object store, where that takes a dozen requests.
_SECONDS_OF_A_SMALL_JOB = 10


class Proposal(NamedTuple):
    plan: Plan
    preparation: Preparation
    #: Gives the settings that take a trial run. Only a job that has work to begin calls it.
    trial: Callable[[], Facts]

    def tried(self) -> "Proposal":
        """Return this proposal with the trial's settings in its plan."""
        plan = self.plan.model_copy(update={"settings": self.plan.settings | self.trial()})
        return self._replace(plan=plan)


def propose_plan(request: Request, notify: Notify) -> Proposal:
    spec = request.spec
    job_type = job_type_of(spec)
    files, passed_over = list_files(request.inputs, request.output, spec)
    side = {
        file.path: replace(file, is_side_input=True)
        for file in job_type.side_files(spec, request.output)
    }
    inputs = [file for file in files if file.path not in side]
    files = [*inputs, *side.values()]
    _check_format_options(inputs, spec)
    corpus = Corpus(files, spec, partial(job_type.own_reader, spec))
    records = first_records(corpus, notify)
    preparation = job_type.prepare(spec, records, notify)
    if preparation.description:
        notify(preparation.description)
    settings = preparation.settings | job_type.check_files(spec, files, preparation, notify)
    corpus, sizes = corpus.limited()
    pace, least = job_type.pace_of(spec), job_type.least_shard
    if pace and "://" in request.output:
        least = max(least, pace * _SECONDS_WORTH_A_COMMIT)
    shards = cut(files, sizes, spec, pace, least, corpus.row_groups)
    plan = Plan(
        format_version=FORMAT_VERSION,
        job=request.job,
        spec=request.parameters,
        inputs=files,
        digests=preparation.digests,
        defaults=preparation.defaults,
        started=datetime.now(UTC),
        settings=settings,
        shards=shards,
        last=corpus.last,
        surveyed=shards_to_survey(shards, spec),
        stages=job_type.stages(spec, shards),
        files=job_type.files(spec, shards),
        replaces=[],
        versions=versions_of(spec),
        warnings=list(_warnings([] if spec.input_format else inputs, passed_over)),
    )
    plan = plan.model_copy(update={"files": [*map(plan.name_of, plan.files)]})
    return Proposal(plan, preparation, partial(job_type.trial, spec, records))


def corpus_of(plan: Plan) -> Corpus:
    spec = plan.parsed_spec
    return Corpus(plan.inputs, spec, partial(job_type_of(spec).own_reader, spec), plan.last)


def is_small(plan: Plan) -> bool:
    """Return whether one slot would read the whole corpus in seconds, by the job's pace.

    Jobs take turns by units, so such a job's tiny units would mostly wait for others' long ones.
    """
    spec = plan.parsed_spec
    if not (pace := job_type_of(spec).pace_of(spec)):
        return False
    content = sum(shard.size * packing_of(plan.inputs[shard.file], spec) for shard in plan.shards)
    return content < pace * _SECONDS_OF_A_SMALL_JOB


def _check_format_options(files: Sequence[File], spec: Spec) -> None:
    formats = {format_name_of(file.path, spec) for file in files}
    if spec.columns and formats.isdisjoint({"csv", "tsv", "xlsx"}):
        raise UsageError(
            "--columns is for CSV, TSV and Excel, and no input is one. Give --input-format."
        )
    if spec.records and formats.isdisjoint({"json", "xlsx"}):
        raise UsageError(
            "--records is for JSON and Excel, and no input is one. Give --input-format."
        )


def _warnings(files: Sequence[File], passed_over: Sequence[str]) -> Iterator[str]:
    if passed_over:
        yield f"Passed over, since the name tells no format for this job: {some_of(passed_over)}."
    formats = Counter(format_of(file.path)[0] for file in files)
    if len(formats) > 1:
        [(usual, _)] = formats.most_common(1)
        others = [file.path for file in files if format_of(file.path)[0] != usual]
        yield f"Read beside the {usual} files: {some_of(others)}."
