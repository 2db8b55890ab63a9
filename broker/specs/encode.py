"""The spec of encode, and its row."""

from collections.abc import Callable
from typing import Literal, Self

from pydantic import Field, model_validator

from shardmill.broker.specs.rows import RecordSpec, Row
from shardmill.broker.specs.spec import PathOrName, locate_if_path


class EncodeRow(Row):
    ids: list[int]


class Encode(RecordSpec[EncodeRow]):
    """Turn each record's text into token ids."""

    job = "encode"
    queues = ("bpe",)
    implementation = "shardmill.tasks.jobs.encode.job:EncodeJob"
    resolved_options = ("eos_token",)
    row = EncodeRow

    tokenizer: PathOrName = Field(
        description="The output folder of train-bpe, a tokenizer.json, or a name on the Hugging "
        "Face Hub.",
        json_schema_extra={"metavar": "PATH|NAME"},
    )
    format: Literal["jsonl", "parquet", "megatron"] = Field(  # type: ignore[assignment]
        default="jsonl", description="The format of the parts. megatron writes .bin and .idx files."
    )
    eos_token: str | None = Field(
        default=None,
        description="The token that megatron puts after each record. By default the tokenizer's "
        "own end-of-text token.",
    )

    @model_validator(mode="after")
    def _options_fit_the_format(self) -> Self:
        if self.format == "megatron" and self.keep:
            raise ValueError("Megatron's files hold only tokens. Leave out --keep.")
        if self.format != "megatron" and self.eos_token is not None:
            raise ValueError("--eos-token is for --format megatron. Rows get no such token.")
        return self

    def located(self, absolute: Callable[[str], str]) -> Self:
        return self.model_copy(update={"tokenizer": locate_if_path(self.tokenizer, absolute)})
