"""What --schema, --choices and --regex ask of a completion, and the check that it gives that."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any

import regex
from jsonschema.exceptions import best_match

from shardmill.broker.specs import Generate
from shardmill.tasks.api import ColumnType, Facts, UsageError
from shardmill.tasks.jobs.neural.llm.schemas import checked_schema, closed, column_of
from shardmill.tasks.jobs.neural.llm.validating import Schema, matches, validator_of


class Constraint(ABC):
    #: The type of `output` in Parquet.
    column: ColumnType = "str"

    def __init__(self, option: str, schema: Schema, labels: Facts | None = None) -> None:
        """`option` names the constraint in messages. `schema` is that of its outputs.

        `labels` are what a Batch line has beside its schema, such as a "name", for a server.
        """
        self.option, self.schema, self.labels = option, schema, labels or {}
        self.digest = sha256(json.dumps([option, schema, labels]).encode()).hexdigest()

    @abstractmethod
    def output_of(self, completion: str) -> Any:
        """Return a completion's value. Raise `ValueError` with the reason if it does not fit."""

    def checked_output(self, text: str, finish_reason: str) -> Any:
        """Return a completion's value, or raise `ValueError` with the text that came."""
        if finish_reason == "length":  # Even if it fits, as a number's first digits do.
            raise ValueError(f"Its completion was cut off by the token limit. It is: {text}")
        try:
            return self.output_of(text)
        except ValueError as error:
            reason = f"Its completion does not fit {self.option} ({error}). It is: {text}"
            raise ValueError(reason) from None


class JsonSchema(Constraint):
    def __init__(
        self, schema: Schema, option: str = "--schema", labels: Facts | None = None
    ) -> None:
        super().__init__(option, closed(schema), labels)
        self._validator, self.column = validator_of(schema), column_of(self.schema)

    def output_of(self, completion: str) -> Any:
        value = json.loads(completion, parse_float=_finite, parse_constant=_finite)
        if error := best_match(self._validator.iter_errors(value)):
            raise ValueError(f"{error.json_path}: {error.message}")
        return value


class Choices(Constraint):
    def __init__(self, choices: Sequence[str]) -> None:
        self.choices = dict.fromkeys(choices)
        super().__init__("--choices", {"type": "string", "enum": list(self.choices)})

    def output_of(self, completion: str) -> str:
        if completion not in self.choices:
            raise ValueError("it is none of them")
        return completion


class Regex(Constraint):
    def __init__(self, pattern: str) -> None:
        try:
            regex.compile(pattern, regex.VERSION1)
        except regex.error as error:
            raise UsageError(f"--regex cannot be used: {error.msg} in {pattern}") from None
        self.pattern = pattern
        inner = regex.sub(r"\A\^|(?<!\\)\$\Z", "", pattern)
        super().__init__("--regex", {"type": "string", "pattern": f"^({inner})$"})

    def output_of(self, completion: str) -> str:
        if not matches(rf"\A(?:{self.pattern})\Z", completion):
            raise ValueError("it does not match")
        return completion


def constraint_of(spec: Generate, settings: Facts) -> Constraint | None:
    """Return the job's constraint. Its schema is the one that planning has put into `settings`."""
    if spec.output_schema is not None:
        return JsonSchema(settings["schema"])
    if spec.regex is not None:
        return Regex(spec.regex)
    return Choices(spec.choices) if spec.choices else None


@lru_cache(maxsize=256)
def json_schema_of(text: str, option: str, labels: str = "{}") -> JsonSchema:
    """Return the constraint for a schema's JSON. Raise `UsageError` unless it is a sound one."""
    return JsonSchema(checked_schema(json.loads(text), option), option, json.loads(labels))


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number} is no finite number")
    return value
