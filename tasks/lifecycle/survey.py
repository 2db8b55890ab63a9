"""Two stages that go before a job's own, if it must know something before it reads a shard.

A range of a file does not know its lines' numbers, so those before it are counted. And an archive
shows its damage only at its end, so with --skip-bad-files each is read once to see if it has any.
"""

from collections import Counter
from collections.abc import Sequence

from shardmill.broker.folder_names import INDEX, work_file
from shardmill.broker.messages import Stage, control_stage
from shardmill.broker.specs import Spec
from shardmill.tasks.api.unit import Unit
from shardmill.tasks.corpus.formats.jsonl import count_lines
from shardmill.tasks.corpus.reading import Corpus
from shardmill.tasks.corpus.records import BadFile
from shardmill.tasks.corpus.shards import Shard
from shardmill.tasks.output.manifest import Facts, Index, Plan

STAGES = ("survey", "index")


def shards_to_survey(shards: Sequence[Shard], spec: Spec, needs_lines: bool) -> list[int]:
    counts_lines = needs_lines or spec.limit or spec.sample
    return [
        number
        for number, shard in enumerate(shards)
        if (counts_lines and shard.how == "range") or (spec.skip_bad_files and shard.start == 0)
    ]


def stages_of(plan: Plan) -> list[Stage]:
    if not (units := len(plan.surveyed)):
        return []
    spec = plan.parsed_spec
    return [
        Stage(name="survey", queue=spec.queue_name, units=units, measure="shards", total=units),
        control_stage("index", spec),
    ]


def run(unit: Unit[Spec]) -> Facts:
    return _survey(unit) if unit.stage == "survey" else _index(unit)


def lines_in(shard: Shard, corpus: Corpus) -> int:
    """Count the lines of a shard that is a range. Any other shard knows its lines' numbers."""
    if shard.how != "range":
        return 0
    with corpus.open(shard.file) as source:
        return count_lines(source, shard.start, shard.end)


def _survey(unit: Unit[Spec]) -> Facts:
    shard, corpus = unit.plan.shards[unit.plan.surveyed[unit.number]], unit.job.corpus
    bad_files = []
    if unit.spec.skip_bad_files and shard.start == 0:
        for file in range(shard.file, shard.file + shard.files):
            try:
                corpus.check(file, lambda: unit.progress.advance_to(0))
            except BadFile as bad:
                bad_files.append([file, bad.problem])
    lines = 0 if bad_files else lines_in(shard, corpus)
    unit.progress.advance_to(1)
    return {"lines": lines, "bad_files": bad_files}


def _index(unit: Unit[Spec]) -> Facts:
    plan = unit.plan
    lines_before, lines = {}, Counter[int]()
    bad_files: dict[int, str] = {}
    receipts = unit.job.receipts_of(stages_of(plan)[0])
    for number, receipt in zip(plan.surveyed, receipts, strict=True):
        facts: Facts = receipt.facts
        file = plan.shards[number].file
        lines_before[number] = lines[file]
        lines[file] += facts["lines"]
        bad_files |= dict(facts["bad_files"])
    # A run without --skip-bad-files may have committed the start of such a file.
    spoiled = [number for number, shard in enumerate(plan.shards) if shard.file in bad_files]
    unit.folder.remove(work_file(plan.stages[0].name, number, "done") for number in spoiled)
    unit.folder.store(INDEX, Index(lines_before=lines_before, bad_files=bad_files))
    return {}
