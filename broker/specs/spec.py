"""The parameters that all jobs share, and those that all record jobs do."""

import codecs
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    JsonValue,
    field_validator,
    model_validator,
)

PathOrName = Annotated[
    str,
    Field(min_length=1),
    BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value),
]


def locate_if_path(name: str, absolute: Callable[[str], str]) -> str:
    is_path = name.startswith((".", "~")) or name.endswith(("/", ".json")) or "://" in name
    return absolute(name) if is_path or Path(name).exists() else name


class Spec(BaseModel):
    """A subclass is a kind of job. A field's `title` is its option, where the names differ."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    #: The job's name, which is also its command.
    job: ClassVar[str]
    #: The queue that its units go to, and the extra that a worker needs for it.
    queue: ClassVar[str]

    text_field: str = Field(
        default="text",
        min_length=1,
        description="The field that holds a record's text, or a dotted path to it.",
        json_schema_extra={"metavar": "FIELD"},
    )
    id_field: str = Field(
        default="id",
        min_length=1,
        description="The field that holds a record's id. Without one, the id is FILE:LINE.",
        json_schema_extra={"metavar": "FIELD"},
    )
    input_format: Literal["jsonl", "json", "parquet", "csv", "tsv", "text"] | None = Field(
        default=None, description="The format of all files. By default their names tell it."
    )
    text_unit: Literal["file", "paragraph", "line"] = Field(
        default="file", description="What makes one record of a plain text file."
    )
    encoding: str = Field(
        default="utf-8",
        description="The encoding of the files, such as cp1252 or utf-16.",
        json_schema_extra={"metavar": "NAME"},
    )
    limit: Annotated[int, Field(gt=0)] | None = Field(
        default=None, description="Take only the first N records."
    )
    sample: Annotated[float, Field(gt=0, le=1)] | None = Field(
        default=None,
        description="Draw this share of the records, such as 0.01, from the whole corpus.",
        json_schema_extra={"metavar": "FRACTION"},
    )
    seed: int = Field(default=0, description="Another seed gives another draw.")
    max_errors: Annotated[int, Field(ge=0)] | None = Field(
        default=None,
        description="Stop once more records than this have failed. By default, once over 100 and "
        "over 1% of them have.",
    )
    skip_bad_files: bool = Field(
        default=False, description="List a damaged file as failed and go on without it."
    )
    shard_size: Annotated[ByteSize, Field(gt=0)] | None = Field(
        default=None,
        description="Input per shard, such as 64MB. By default it suits the corpus and the job.",
        json_schema_extra={"metavar": "SIZE"},
    )

    @field_validator("encoding")
    @classmethod
    def _by_its_own_name(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is no encoding. Give one such as cp1252.") from None
        return codecs.lookup(encoding).name.removesuffix("-sig")

    @classmethod
    def option(cls, field: str) -> str:
        return "--" + (cls.model_fields[field].title or field).replace("_", "-")

    @property
    def used_fields(self) -> tuple[str, ...]:
        """The fields of a record that the job uses."""
        return self.text_field, self.id_field

    @property
    def optional_fields(self) -> tuple[str, ...]:
        """Those that a corpus may lack, because nobody asked for them."""
        return ("id",) if self.id_field == "id" != self.text_field else ()

    def option_naming(self, field: str) -> str:
        return {self.id_field: "--id-field", self.text_field: "--text-field"}.get(field, "--keep")

    def located(self, absolute: Callable[[str], str]) -> Self:
        """This spec with the paths in it made absolute, for workers that run elsewhere."""
        return self


class Row(BaseModel):
    """What a record job gives for one record. The fields of `keep` are in `model_extra`."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    id: JsonValue


RowT = TypeVar("RowT", bound=BaseModel, covariant=True)


class RowSpec(Spec, Generic[RowT]):
    """A job whose result is rows."""

    row: ClassVar[type[BaseModel]]

    format: Literal["jsonl", "parquet"] = Field(
        default="jsonl", description="The format of the parts."
    )

    @property
    def omitted(self) -> set[str]:
        """The fields of its row type, at any depth, that this job does not give."""
        return set()


class RecordSpec(RowSpec[RowT], Generic[RowT]):
    """A job that gives one row for each record."""

    keep: tuple[str, ...] = Field(
        default=(),
        description="Copy this field of each record to its row. Repeat it for more.",
        json_schema_extra={"metavar": "FIELD"},
    )

    @model_validator(mode="after")
    def _kept_fields_have_room(self) -> Self:
        for name in self.keep:
            if name in self.row.model_fields:
                raise ValueError(
                    f'--keep cannot copy "{name}": every row has a field of that name.'
                )
        return self

    @property
    def used_fields(self) -> tuple[str, ...]:
        return *super().used_fields, *self.keep
