"""What a unit of each of train-bpe's stages does."""

import json
import time
from collections.abc import Iterator
from math import inf

from shardmill.broker.specs import COUNTS_FILE, TrainBpe
from shardmill.tasks.api import (
    Facts,
    JobContext,
    JobFailed,
    SlotsTaken,
    Team,
    TeamLost,
    Unit,
    UsageError,
    work_file,
)
from shardmill.tasks.jobs.bpe.alphabets import Bytes
from shardmill.tasks.jobs.bpe.counting import Counting
from shardmill.tasks.jobs.bpe.counts import CountsWriter, read_counts
from shardmill.tasks.jobs.bpe.export import files_of
from shardmill.tasks.jobs.bpe.extending import base_of
from shardmill.tasks.jobs.bpe.kernels.cells import cells_needed
from shardmill.tasks.jobs.bpe.kernels.words import Words, WordTable, words_of
from shardmill.tasks.jobs.bpe.sharing import room_in_this_process, team_sizes
from shardmill.tasks.jobs.bpe.splitting import splitting_of
from shardmill.tasks.jobs.bpe.texts import texts_of
from shardmill.tasks.jobs.bpe.training import HISTORY, History, Report, Training
from shardmill.tasks.jobs.bpe.vocabulary import Vocabulary
from shardmill.tasks.jobs.bpe.weights import weight_of

_CHECKPOINT = work_file("merge", 0, "checkpoint")
_CHECKPOINT_SECONDS = 10
_MOST_LOSSES = 5
_PATIENCE_SECONDS = 10  # For members that would only make it faster.
_LARGEST_COUNT = 2**55
_MERGES_SHOWN = 40


def count(unit: Unit[TrainBpe]) -> Facts:
    """Map: a shard becomes word counts, partitioned by hash."""
    partitions = unit.stage_named("reduce").units
    with CountsWriter(unit.files.create_work("words")) as file:
        for table in _tables_of(unit):
            for partition, words in enumerate(table.partitions(partitions)):
                file.write(partition, words)
    return {}


def _tables_of(unit: Unit[TrainBpe]) -> Iterator[WordTable]:
    splitting = splitting_of(unit.spec, base_of(unit.spec, unit.folder))
    counting = Counting(
        splitting, expected_words=min(unit.plan.shards[unit.number].size // 32, 1 << 19)
    )
    for number, frames in unit.shard.frames():
        file = unit.plan.inputs[number]
        weight = weight_of(file.path, unit.plan.settings)
        if file.is_side_input:
            from shardmill.tasks.jobs.bpe.tables import read_table

            for columns in read_table(file.path, splitting):
                if int(columns[2].max()) * weight >= _LARGEST_COUNT:
                    raise UsageError(
                        f"{file.path} has counts too large to be added up. Scale them down."
                    )
                yield from counting.add_words(Words(*columns), weight)
                unit.progress.advance_to(0)
            unit.shard.count_succeeded(1)
        else:
            texts = texts_of(unit.shard, number, frames, unit.spec.text_field)
            yield from counting.add_texts(texts, weight)
    yield counting.table


def reduce(unit: Unit[TrainBpe]) -> Facts:
    """Reduce: sum one partition's word counts over all shards."""
    table = WordTable()
    for shard in range(len(unit.plan.shards)):
        with unit.files.open_work("count", shard, "words") as file:
            for words in read_counts(file, unit.number):
                table.add(words)
        unit.progress.advance_to(0)
    words = table.by_count()
    if len(words.counts) and (
        words.counts[0] <= 0 or words.counts.astype(float) @ words.lengths > _LARGEST_COUNT
    ):
        raise JobFailed("The counts are too large to be added up. Scale them down.")
    with CountsWriter(unit.files.create_work("words")) as counts:
        counts.write(unit.number, words)
    unit.progress.advance_to(1)
    return {"words": len(words.counts), "cells": cells_needed(words)}


def merge(unit: Unit[TrainBpe]) -> Facts:
    """Lead the merge loop. If its team loses a member, a new one goes on from the checkpoint."""
    cells, wanted = [facts["cells"] for facts in unit.facts_of("reduce")], unit.spec.merge_workers
    has_checkpoint = unit.folder.has(_CHECKPOINT)
    history = HISTORY.validate_json(unit.folder.read(_CHECKPOINT)) if has_checkpoint else History()
    saved, losses, is_crowded = time.monotonic(), 0, False

    def report(vocabulary: Vocabulary, so_far: History) -> None:
        nonlocal history, saved, losses
        history, losses = so_far, 0
        unit.progress.advance_to(vocabulary.size)
        if time.monotonic() - saved >= _CHECKPOINT_SECONDS:
            unit.folder.write(_CHECKPOINT, HISTORY.dump_json(history))
            unit.observer.saved()
            saved = time.monotonic()

    while True:
        size, least = team_sizes(
            cells, unit.spec.largest_size, unit.observer.workers(), wanted, room_in_this_process()
        )
        size = least if is_crowded else size
        if wanted and size < wanted:
            unit.observer.notify(f"The merge has {size} of the {wanted} workers that it asked for.")
        try:
            with unit.observer.team(size, _PATIENCE_SECONDS if size > least else inf) as team:
                vocabulary = take_part(unit.job, team, history, report)
            break
        except SlotsTaken:
            if size == least:
                raise
            is_crowded = True
        except TeamLost:
            if (losses := losses + 1) == _MOST_LOSSES:
                raise JobFailed(
                    f"The merge lost a worker {losses} times, perhaps for lack of memory. "
                    "Look at the workers' logs, then run the job again to resume it."
                ) from None
            unit.observer.notify("The merge lost a worker, and goes on with a new team.")
    unit.files.create_work("json").write(json.dumps([vocabulary.ids, vocabulary.merges]).encode())
    first = zip(vocabulary.new_merges[:_MERGES_SHOWN], history.merges, strict=False)
    return {"workers": size, "first_merges": {" ".join(pair): its[2] for pair, its in first}}


def take_part(job: JobContext, team: Team, history: History, report: Report) -> Vocabulary:
    """Run the merge loop on this member's partitions of the words."""
    spec, stage = job.plan.parsed_spec, next(s for s in job.plan.stages if s.name == "reduce")
    assert isinstance(spec, TrainBpe)
    own, base = range(team.rank, stage.units, team.size), base_of(spec, job.folder)
    reduced = list(job.receipts_of(stage))

    def partitions() -> Iterator[Words]:
        if not (base and base.takes_known_words_whole):
            return _partitions(job, own)
        known = words_of(dict.fromkeys(map(Bytes.unspell, base.ids), -(1 << 60)))
        return (_without(words, known) for words in _partitions(job, own))

    capacity = sum(int(str(reduced[number].facts["cells"])) for number in own)
    return Training(spec, base, team, partitions, capacity).run(history, report)


def _partitions(job: JobContext, numbers: range) -> Iterator[Words]:
    for number in numbers:
        with job.folder.open(work_file("reduce", number, "words")) as file:
            yield from read_counts(file, number)


def _without(words: Words, known: Words) -> Words:
    table = WordTable()
    table.add(words)
    table.add(known)
    return table.by_count(least=1)


def export(unit: Unit[TrainBpe]) -> Facts:
    spec, base = unit.spec, base_of(unit.spec, unit.folder)
    with unit.files.open_work("merge", 0, "json") as file:
        ids, merges = json.load(file)
    for name, content in files_of(spec, base, ids, merges):
        unit.files.create(name).write(content.encode())
    if spec.save_counts:
        from shardmill.tasks.jobs.bpe.tables import write_table

        partitions = _partitions(unit.job, range(unit.stage_named("reduce").units))
        write_table(unit.files.create(COUNTS_FILE), partitions, splitting_of(spec, base))
    if (size := max(ids.values()) + 1) < spec.largest_size:
        unit.warnings.append(_ran_out(spec, size))
    words, [merged] = (
        sum(facts["words"] for facts in unit.facts_of("reduce")),
        unit.facts_of("merge"),
    )
    return {
        "vocab_size": size,
        "merges": len(merges),
        "distinct_words": words,
        "merge_workers": merged.get("workers", 1),
        "first_merges": merged.get("first_merges", {}),
    }


def _ran_out(spec: TrainBpe, size: int) -> str:
    limits = []
    if spec.min_frequency > 1:
        limits.append("--min-frequency")
    if spec.max_token_length is not None:
        limits.append("--max-token-length")
    within = f" within {' and '.join(limits)}" if limits else ""
    return (
        f"The corpus ran out of pairs{within}: "
        f"the vocabulary has {size:,} tokens, not {spec.largest_size:,}."
    )


STEPS = {step.__name__: step for step in (count, reduce, merge, export)}
