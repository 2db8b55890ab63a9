"""Hold the rows that a job's function gives to the row type of its spec."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from shardmill.tasks.api.runner import Function, Outcome, rows_in
from shardmill.tasks.corpus.records import Record
from shardmill.tasks.output.parts import DoesNotFit, as_json


def with_checked_rows(function: Function, row_type: type[BaseModel]) -> Function:
    """Return a function whose rows fit the type. A record with any other row fails."""

    def fitted(row: dict[str, Any]) -> dict[str, Any]:
        valid = row_type.model_validate_json(as_json({"id": None, **row}))
        return valid.model_dump(mode="json", exclude=None if "id" in row else {"id"})

    def checked(outcome: Outcome) -> Outcome:
        try:
            return outcome if isinstance(outcome, Exception) else [*map(fitted, rows_in(outcome))]
        except DoesNotFit as error:
            return ValueError(str(error))
        except ValidationError as invalid:
            first = invalid.errors()[0]
            field = ".".join(map(str, first["loc"]))
            return ValueError(f'Its row is no {row_type.__name__}: "{field}": {first["msg"]}.')

    def call(records: Sequence[Record]) -> list[Outcome]:
        return list(map(checked, function(records)))

    return call
