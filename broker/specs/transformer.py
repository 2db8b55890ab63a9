"""The options of all jobs that run a transformer."""

from typing import Annotated, Literal

from pydantic import Field

from shardmill.broker.specs.spec import WithModel

Precision = Literal["float32", "bfloat16", "float16"]


class WithTransformer(WithModel):
    resolved_options = ("revision", "precision")

    revision: Annotated[str, Field(min_length=1)] | None = Field(
        default=None,
        description="A branch, tag or commit of a hub model. By default the latest.",
        json_schema_extra={"metavar": "NAME"},
    )
    precision: Precision | None = Field(
        default=None, description="By default bfloat16 on a GPU that has it, and else float32."
    )
