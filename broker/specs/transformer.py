"""The options of all jobs that run a transformer."""

from typing import Annotated

from pydantic import Field

from shardmill.broker.settings import Precision
from shardmill.broker.specs.spec import WithModel


class WithTransformer(WithModel):
    resolved_options = ("revision", "precision")

    revision: Annotated[str, Field(min_length=1)] | None = Field(
        default=None,
        description="A branch, tag or commit of a hub model. By default the latest.",
        json_schema_extra={"metavar": "NAME"},
    )
    precision: Precision | None = Field(
        default=None,
        description="By default bfloat16 where the device has it, and else float32. On a CPU, "
        "translate and transcribe take int8, and summarize float32. On many CPUs, the default "
        "models of classify, sentiment, ner and qa take int8 too.",
    )
