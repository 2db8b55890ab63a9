"""embed at an endpoint: a request for each piece of a text."""

import numpy as np

from shardmill.broker.specs import Embed
from shardmill.tasks.api import Record
from shardmill.tasks.jobs.neural.embedding.rows import row_of
from shardmill.tasks.jobs.neural.llm.pieces import ask_of_each, pieces_of
from shardmill.tasks.jobs.neural.llm.requests import Request, Steps

_PIECE_BYTES = 8000  # Fewer than the 8,192 tokens of most hosted models, in any script.


def embed(spec: Embed, record: Record) -> Steps:
    def request_of(piece: str) -> Request:
        return Request(prompt=(spec.prefix or "") + piece, embeds=True, max_new_tokens=0)

    answers = yield from ask_of_each(record.text, pieces_of(record.text, _PIECE_BYTES), request_of)
    vectors = [np.frombuffer(choice.embedding, np.float32) for _, choice in answers]
    spans = [(piece.start, piece.stop) for piece, _ in answers]
    is_normalized = len(vectors) > 1 and np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=0.01)
    weights = [len(piece) for piece, _ in answers]
    return row_of(spec, spans, vectors, weights, normalize=bool(is_normalized))
