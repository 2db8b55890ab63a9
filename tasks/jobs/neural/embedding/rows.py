"""A text's row from the vectors of its windows, whatever has made them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.broker.specs import Embed
from shardmill.tasks.api import ColumnType

Vectors = NDArray[np.float32]


def normalized(vectors: Vectors) -> Vectors:
    scaled: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return scaled


def row_of(
    spec: Embed,
    spans: Sequence[tuple[int, int]],
    vectors: Sequence[Vectors],
    weights: Sequence[int],
    *,
    normalize: bool,
) -> dict[str, Any]:
    """Return the weighted mean of the windows, and with --per-window each with its characters."""
    mean = vectors[0]
    if len(vectors) > 1:
        mean = np.average(vectors, axis=0, weights=weights).astype(np.float32)
        mean = normalized(mean) if normalize else mean
    if not spec.per_window:
        return {"embedding": mean}
    windows = [
        {"start": start, "end": end, "embedding": vector}
        for (start, end), vector in zip(spans, vectors, strict=True)
    ]
    return {"embedding": mean, "windows": windows}


def columns_of(spec: Embed, size: int) -> dict[str, ColumnType]:
    vector = f"float32[{size}]"
    window: ColumnType = {"start": "int", "end": "int", "embedding": vector}
    return {"embedding": vector, "windows": [window]} if spec.per_window else {"embedding": vector}
