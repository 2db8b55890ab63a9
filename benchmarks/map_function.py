"""The function that both sides of the map benchmark run."""

from typing import Any


def clean(record: dict[str, Any]) -> dict[str, Any] | None:
    text = record["text"].strip()
    if len(text) < 200:
        return None
    return {**record, "text": text, "characters": len(text)}
