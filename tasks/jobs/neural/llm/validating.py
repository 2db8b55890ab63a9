"""Validate against a JSON Schema, with its patterns and numbers read as llguidance reads them."""

from collections.abc import Iterator
from datetime import datetime
from fractions import Fraction
from typing import Any

import regex
from jsonschema import Draft202012Validator, FormatChecker, ValidationError
from jsonschema.protocols import Validator
from jsonschema.validators import extend, validator_for
from referencing import Registry

Schema = dict[str, Any]

_SECONDS_PER_MATCH = 5  # A pattern may backtrack for ever.
_FORMATS = FormatChecker(["date"])  # A grammar allows the 29th of February in any year.


def dialect_of(schema: Schema) -> type[Validator]:
    is_named = isinstance(schema.get("$schema"), str)
    return validator_for(schema if is_named else {}, Draft202012Validator)


def validator_of(schema: Schema) -> Validator:
    """Return a validator. With a registry of its own, it never fetches a schema from a URL."""
    own_keywords = {"pattern": _pattern, "multipleOf": _multiple_of}
    dialect = extend(dialect_of(schema), own_keywords)  # type: ignore[no-untyped-call]
    # Under "$schema", a reference to the root would go back to the dialect's own keywords.
    unnamed = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
    validator: Validator = dialect(unnamed, registry=Registry(), format_checker=_FORMATS)
    return validator


def matches(pattern: str, text: str) -> bool:
    """Return whether a pattern occurs in a text. Python's `re` lacks Unicode's classes."""
    try:
        return bool(regex.search(pattern, text, regex.VERSION1, timeout=_SECONDS_PER_MATCH))
    except (regex.error, TimeoutError) as error:
        raise ValueError(f"{pattern} cannot be checked: {error}") from None


def _pattern(_: Validator, pattern: str, value: Any, schema: Schema) -> Iterator[ValidationError]:
    if isinstance(value, str) and not matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern}")


def _multiple_of(
    _: Validator, step: float, value: Any, schema: Schema
) -> Iterator[ValidationError]:
    """Divide the numbers as they are written. As floats, 19.99 is no multiple of 0.01."""
    if type(value) in (int, float) and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value} is not a multiple of {step}")


@_FORMATS.checks("date-time", raises=ValueError)
def _is_date_time(value: object) -> bool:
    return not isinstance(value, str) or bool(datetime.fromisoformat(value.upper()))
