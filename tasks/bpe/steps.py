"""What a unit of each of train-bpe's stages does."""

import json

import numpy as np

from shardmill.broker.errors import JobFailed
from shardmill.broker.specs import TrainBpe
from shardmill.tasks.bpe import training
from shardmill.tasks.bpe.alphabets import alphabet_for
from shardmill.tasks.bpe.counting import count_words
from shardmill.tasks.bpe.counts import CountsWriter, read_counts
from shardmill.tasks.bpe.export import files_of
from shardmill.tasks.bpe.kernels.cells import cells_needed
from shardmill.tasks.bpe.kernels.merge import MAX_CELLS
from shardmill.tasks.bpe.kernels.pairs import Pairs
from shardmill.tasks.bpe.kernels.words import Words, WordTable
from shardmill.tasks.unit import Facts, Unit


def count(unit: Unit[TrainBpe]) -> Facts:
    """Map: a shard becomes word counts, partitioned by hash."""
    partitions = unit.stage_named("reduce").units
    with CountsWriter(unit.create_work("words")) as file:
        for table in count_words((record.text for record in unit.records()), unit.spec):
            for partition, words in enumerate(table.partitions(partitions)):
                file.write(partition, words)
    return {}


def reduce(unit: Unit[TrainBpe]) -> Facts:
    """Reduce: sum one partition's word counts over all shards, and count its pairs."""
    table = WordTable()
    for shard in range(len(unit.plan.shards)):
        with unit.open_work("count", shard, "words") as file:
            for words in read_counts(file, unit.number):
                table.add(words)
        unit.progress(0)
    words = table.by_count()
    with CountsWriter(unit.create_work("words")) as counts:
        counts.write(unit.number, words)
    np.save(unit.create_work("pairs"), training.pairs_of(words, alphabet_for(unit.spec)))
    unit.progress(1)
    return {"words": len(words.counts), "cells": cells_needed(words)}


def merge(unit: Unit[TrainBpe]) -> Facts:
    """Sum the partitions' pair counts, and run the merge loop over all distinct words."""
    reduced = unit.facts_of("reduce")
    cells = sum(facts["cells"] for facts in reduced)
    if cells >= MAX_CELLS:
        raise JobFailed(
            f"The corpus's distinct words take {cells / 1e9:.1f} GB, and the merge holds at most "
            f"{MAX_CELLS / 1e9:.1f} GB. Train on a part of the corpus."
        )

    def words_of(partition: int) -> Words:
        with unit.open_work("reduce", partition, "words") as file:
            [words] = read_counts(file, partition)
        return words

    def pairs_of(partition: int) -> Pairs:
        with unit.open_work("reduce", partition, "pairs") as file:
            pairs: Pairs = np.load(file)
        return pairs

    partitions = range(len(reduced))
    pairs = list(map(pairs_of, partitions))
    vocabulary = training.train(map(words_of, partitions), cells, pairs, unit.spec, unit.progress)
    unit.create_work("json").write(json.dumps([vocabulary.ids, vocabulary.merges]).encode())
    return {}


def export(unit: Unit[TrainBpe]) -> Facts:
    with unit.open_work("merge", 0, "json") as file:
        ids, merges = json.load(file)
    for name, content in files_of(unit.spec, ids, merges).items():
        unit.create(name).write(content.encode())
    if len(ids) < unit.spec.vocab_size:
        unit.warnings.append(_ran_out(unit.spec, len(ids)))
    words = sum(facts["words"] for facts in unit.facts_of("reduce"))
    return {"vocab_size": len(ids), "merges": len(merges), "distinct_words": words}


def _ran_out(spec: TrainBpe, size: int) -> str:
    limits = ["--min-frequency"] * (spec.min_frequency > 1)
    limits += ["--max-token-length"] * (spec.max_token_length is not None)
    within = f" within {' and '.join(limits)}" if limits else ""
    return (
        f"The corpus ran out of pairs{within}: "
        f"the vocabulary has {size:,} tokens, not {spec.vocab_size:,}."
    )


STEPS = {step.__name__: step for step in (count, reduce, merge, export)}
