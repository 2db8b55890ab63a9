"""Abstractive summaries. A long text is summed up in pieces, and then so are their summaries."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from shardmill.broker.specs import Summarize
from shardmill.tasks.api import Outcome, Record, UsageError
from shardmill.tasks.jobs.neural.generate import InstructableJobType
from shardmill.tasks.jobs.neural.generation.seq2seq import Piece, Seq2Seq
from shardmill.tasks.jobs.neural.llm.summarize import whole_sentences
from shardmill.tasks.jobs.neural.models.batches import by_record
from shardmill.tasks.jobs.neural.models.heads import SEQUENCE_TO_SEQUENCE
from shardmill.tasks.jobs.neural.models.resolve import ModelFiles

if TYPE_CHECKING:
    from shardmill.tasks.jobs.neural.models.model import Model

#: A text with fewer tokens is its own summary. A model would make things up to fill one.
_SHORTEST = 24
_MOST_UNKNOWN = 0.1  # Of a text's characters.


def _most_written(files: ModelFiles) -> int:
    limits = (files.config.get(f"max_{side}position_embeddings") for side in ("decoder_", ""))
    return next((int(limit) - 1 for limit in limits if limit), 1 << 20)


class SummarizeJob(InstructableJobType[Summarize]):
    head = SEQUENCE_TO_SEQUENCE
    cpu_pace = 1000
    shard_seconds = 60
    converts = True

    def check(self, spec: Summarize, files: ModelFiles) -> None:
        if spec.max_new_tokens > (limit := _most_written(files)):
            raise UsageError(f"{spec.model} writes at most {limit} tokens. Lower --max-new-tokens.")

    def rows(self, spec: Summarize, model: "Model", records: Sequence[Record]) -> list[Outcome]:
        tasks = model.files.config.get("task_specific_params") or {}
        seq2seq = Seq2Seq(model, tasks.get("summarization", {}), spec.beams, {})
        rows: dict[int, Outcome] = {}
        pending: dict[int, list[Piece]] = {}
        for place, record in enumerate(records):
            text = record.text.strip()
            pieces = seq2seq.pieces(text, model.window)
            if (
                sum(len(u.text) for piece in pieces for u in piece.unknown)
                > _MOST_UNKNOWN * len(text) + 5
            ):
                rows[place] = ValueError(
                    "The model cannot spell much of it. Choose another --model."
                )
            elif len(pieces) == 1 and len(model.reader.tokens(text)) < min(
                _SHORTEST, spec.max_new_tokens
            ):
                rows[place] = {"summary": text}
            else:
                pending[place] = pieces

        def summaries(places: list[int], longest: int) -> Iterator[tuple[int, str]]:
            found = by_record([pending[p] for p in places], partial(seq2seq.run, longest=longest))
            for place, own in zip(places, found, strict=True):
                if isinstance(own, Exception):
                    rows[place] = own
                    del pending[place]
                else:
                    yield (
                        place,
                        " ".join(whole_sentences(each.text, each.has_ended) for each in own),
                    )

        while several := [place for place, pieces in pending.items() if len(pieces) > 1]:
            for place, text in summaries(
                several, min(model.window // 4, _most_written(model.files))
            ):
                before = len(pending.pop(place))
                if len(pieces := seq2seq.pieces(text, model.window)) < before:
                    pending[place] = pieces
                else:
                    rows[place] = ValueError(
                        "The summaries of its pieces are no shorter than they."
                    )
        for place, text in summaries(list(pending), spec.max_new_tokens):
            rows[place] = {"summary": text}
        return [rows[place] for place in range(len(records))]
