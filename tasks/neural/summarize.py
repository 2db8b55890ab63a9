"""Abstractive summaries. A long text is summed up in pieces, and then so are their summaries."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from shardmill.broker.errors import UsageError
from shardmill.broker.specs import Summarize
from shardmill.tasks.corpus.records import Record
from shardmill.tasks.neural.batches import by_record
from shardmill.tasks.neural.finding import ModelFiles
from shardmill.tasks.neural.kind import SEQUENCE_TO_SEQUENCE, NeuralKind
from shardmill.tasks.neural.rewriting import Rewriter
from shardmill.tasks.neural.sentences import sentences_of
from shardmill.tasks.rows.runner import Outcome

if TYPE_CHECKING:
    from shardmill.tasks.neural.model import Model

#: A text with fewer tokens is its own summary. A model would make things up to fill one.
_SHORTEST = 24


def _whole_sentences(summary: str, has_ended: bool) -> str:
    """A summary that ran into the limit loses its unfinished sentence, if it has others."""
    sentences = sentences_of(summary)
    is_cut = not has_ended and len(sentences) > 1 and not summary.endswith((".", "!", "?"))
    return summary[: sentences[-2].stop] if is_cut else summary


class SummarizeKind(NeuralKind[Summarize]):
    head = SEQUENCE_TO_SEQUENCE
    cpu_pace = 500
    shard_seconds = 60

    def check(self, spec: Summarize, files: ModelFiles) -> None:
        if spec.max_new_tokens >= (limit := files.config.get("max_position_embeddings", 1e9)):
            raise UsageError(
                f"{spec.model} writes fewer than {limit} tokens. Lower --max-new-tokens."
            )

    def rows(self, spec: Summarize, model: "Model", records: Sequence[Record]) -> list[Outcome]:
        tasks = model.files.config.get("task_specific_params") or {}
        rewriter = Rewriter(model, tasks.get("summarization", {}), spec.beams)
        rows: dict[int, Outcome] = {}
        texts = {}
        for place, record in enumerate(records):
            text = record.text.strip()
            if len(model.reader.tokens(text)) < min(_SHORTEST, spec.max_new_tokens):
                rows[place] = {"summary": text}
            else:
                texts[place] = text
        while texts:
            inputs = {place: rewriter.inputs(text, model.window) for place, text in texts.items()}
            texts = {}
            # A piece's summary is a quarter of a window at most, so each round has fewer pieces.
            for is_last, longest in [(True, spec.max_new_tokens), (False, model.window // 4)]:
                places = [place for place, own in inputs.items() if (len(own) == 1) == is_last]
                run = partial(rewriter.run, longest=longest)
                for place, own in zip(
                    places, by_record([inputs[p] for p in places], run), strict=True
                ):
                    if isinstance(own, Exception):
                        rows[place] = own
                    elif is_last:
                        rows[place] = {"summary": _whole_sentences(*own[0])}
                    else:
                        texts[place] = " ".join(_whole_sentences(*each) for each in own)
        return [rows[place] for place in range(len(records))]


KIND = SummarizeKind()
