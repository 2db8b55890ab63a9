"""The specs of jobs that give rows, and the base types of those rows."""

from typing import ClassVar, Generic, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    model_validator,
)

from shardmill.broker.specs.spec import Spec


class Value(BaseModel):
    """The base of an object inside a row, such as an entity."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Row(BaseModel):
    """What a record job gives for one record. The fields of `keep` are in `model_extra`."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    id: JsonValue


RowT = TypeVar("RowT", bound=BaseModel, covariant=True)


class RowSpec(Spec, Generic[RowT]):
    """The spec of a job whose result is rows."""

    row: ClassVar[type[BaseModel]]

    format: Literal["jsonl", "parquet"] = Field(
        default="jsonl", description="The format of the parts."
    )

    @property
    def needs_folder(self) -> str | None:
        """The option, if there is one, that `run` cannot honour since it has no output folder."""
        return None if self.format == "jsonl" else f"--format {self.format}"

    @property
    def omitted(self) -> set[str]:
        """The fields of the row type, at any depth, that this job does not give."""
        return set()


class RecordSpec(RowSpec[RowT], Generic[RowT]):
    """The spec of a job that turns each record into rows, usually one."""

    keep: tuple[str, ...] = Field(
        default=(),
        description="Copy this field of each record to its row. Repeat it for more.",
        json_schema_extra={"metavar": "FIELD"},
    )

    @model_validator(mode="after")
    def _kept_fields_have_room(self) -> Self:
        for name in self.keep:
            if name in self.row.model_fields.keys() - self.omitted:
                raise ValueError(
                    f'--keep cannot copy "{name}": every row has a field of that name. '
                    "Join the rows to the records by their ids."
                )
        return self

    @property
    def used_fields(self) -> tuple[str, ...]:
        return *super().used_fields, *self.keep
