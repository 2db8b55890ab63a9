"""Encode plain texts into a part that holds only tokens, with no record or row made between.

A record and its row take longer than encoding a sentence does.
"""

from collections.abc import Generator

from shardmill.broker.specs import Encode
from shardmill.tasks.api import Failure, Function, Unit, checkpoint, outcomes, write_rows
from shardmill.tasks.jobs.encode.rows import RowMaker
from shardmill.tasks.jobs.encode.token_arrays import TokenArray
from shardmill.tasks.jobs.encode.utf8 import batches_of, lifted_texts, records_in

_LONGEST = 4 << 20  # A longer text might not fit into memory, and must then fail alone.


def write_in_bulk(unit: Unit[Encode], rows: Function, part: TokenArray) -> Generator[Failure]:
    """Write a unit's part, and yield its failures.

    A batch with a chat, or an empty, invalid or huge text, is encoded record by record.
    """
    assert isinstance(rows, RowMaker)
    shard, field = unit.shard, unit.spec.text_field
    for file, frames in shard.frames():
        for batch in batches_of(frames):
            texts = lifted_texts(batch, field)
            if all(texts) and max(map(len, texts)) <= _LONGEST:
                part.add_texts(rows.ids_of(texts))
                shard.count_succeeded(len(texts))
                checkpoint(1)
            else:
                results = outcomes(records_in(shard, file, batch, field), rows)
                yield from write_rows(results, part, shard.id_of)
