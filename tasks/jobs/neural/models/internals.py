"""The one private name of transformers that is used. A test fails when it moves."""

from typing import Any


def attention_of(config: Any) -> str | None:
    name: str | None = config._attn_implementation
    return name


def forget_attention(config: Any) -> None:
    """Let transformers choose the attention. A model's own choice could name code on the hub."""
    config._attn_implementation = None
