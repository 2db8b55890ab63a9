"""What --schema, --choices and --regex ask of a completion, and the check that it gives that."""

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from jsonschema.exceptions import best_match
from llguidance import LLMatcher

from shardmill.broker.specs import Generate
from shardmill.tasks.api import ColumnType, Facts, UsageError
from shardmill.tasks.jobs.neural.generation.schemas import closed, column_of
from shardmill.tasks.jobs.neural.generation.validating import Schema, matches, validator_of

#: A small model that may choose its white space can write nothing else until its limit.
_ONE_LINE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
#: A keyword that cannot guide the decoding, such as uniqueItems, is left to the check.
_LENIENT = {"lenient": True, "coerce_one_of": True}


class Constraint(ABC):
    option: str
    #: The llguidance grammar that guides the decoding.
    grammar: str
    #: The type of `output` in Parquet.
    column: ColumnType = "str"

    @abstractmethod
    def output_of(self, completion: str) -> Any:
        """Return a completion's value. Raise `ValueError` with the reason if it does not fit."""

    def check(self) -> None:
        """Refuse a constraint that cannot guide a model."""
        if problem := LLMatcher.validate_grammar(self.grammar):
            in_a_regex = re.search(r"regex parse error:\s+(.+)[\s^]+error: (.+)", problem)
            cause = f"{in_a_regex[2]} in {in_a_regex[1]}" if in_a_regex else problem.splitlines()[0]
            raise UsageError(f"{self.option} cannot be used: {cause}")

    def with_output(self, row: dict[str, Any]) -> dict[str, Any]:
        """Return a row with its `output`, or raise `ValueError` with the text that came."""
        text = row["completion"]
        if row["finish_reason"] == "length":  # Even if it fits, as a number's first digits do.
            raise ValueError(f"Its completion was cut off by the token limit. It is: {text}")
        try:
            return row | {"output": self.output_of(text)}
        except ValueError as error:
            reason = f"Its completion does not fit {self.option} ({error}). It is: {text}"
            raise ValueError(reason) from None


class JsonSchema(Constraint):
    option = "--schema"

    def __init__(self, schema: Schema) -> None:
        self._validator, schema = validator_of(schema), closed(schema)
        options: Any = _ONE_LINE | _LENIENT
        self.grammar = LLMatcher.grammar_from_json_schema(schema, options)
        self.column = column_of(schema)

    def output_of(self, completion: str) -> Any:
        value = json.loads(completion, parse_float=_finite, parse_constant=_finite)
        if error := best_match(self._validator.iter_errors(value)):
            raise ValueError(f"{error.json_path}: {error.message}")
        return value


class Choices(Constraint):
    option = "--choices"

    def __init__(self, choices: Sequence[str]) -> None:
        self._choices = set(choices)
        literals = " | ".join(json.dumps(choice, ensure_ascii=False) for choice in choices)
        self.grammar = LLMatcher.grammar_from_lark(f"start: CHOICE\nCHOICE: {literals}")

    def output_of(self, completion: str) -> str:
        if completion not in self._choices:
            raise ValueError("it is none of them")
        return completion


class Regex(Constraint):
    option = "--regex"

    def __init__(self, pattern: str) -> None:
        self._whole, self.grammar = rf"\A(?:{pattern})\Z", LLMatcher.grammar_from_regex(pattern)

    def output_of(self, completion: str) -> str:
        if not matches(self._whole, completion):
            raise ValueError("it does not match")
        return completion


def constraint_of(spec: Generate, settings: Facts) -> Constraint | None:
    """Return the job's constraint. Its schema is the one that planning has put into `settings`."""
    if spec.output_schema is not None:
        return JsonSchema(settings["schema"])
    if spec.regex is not None:
        return Regex(spec.regex)
    return Choices(spec.choices) if spec.choices else None


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number} is no finite number")
    return value
