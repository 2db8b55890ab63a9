"""JSON Schemas: read one, forbid the fields that it does not name, and find its Parquet column."""

import json
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from jsonschema import SchemaError
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from shardmill.tasks.api import ColumnType, UsageError, column_types, read_text
from shardmill.tasks.jobs.neural.llm.validating import Schema, dialect_of

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_SHAPES = {"type", "properties", "items", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"}
#: Beside "properties", each of these may ask for more fields.
_COMBINERS = {"$ref", "allOf", "anyOf", "oneOf", "if"}
_COMBINERS |= {"dependencies", "dependentRequired", "dependentSchemas"}
_STRICT_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf"),
    *("$defs", "$ref", "title", "description", "pattern", "minItems", "maxItems", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}


def read_schema(given: str | Mapping[str, Any]) -> Schema:
    """Return the schema in a file or a mapping. Raise `UsageError` unless it is a sound one."""
    name = given if isinstance(given, str) else "--schema"
    try:
        schema = json.loads(read_text(given, "--schema")) if isinstance(given, str) else dict(given)
    except json.JSONDecodeError as error:
        raise UsageError(f"{name} is no JSON ({error}).") from None
    match schema:  # As it is written for OpenAI's `response_format`.
        case {"json_schema": {"schema": dict(inner)}} | {"name": str(), "schema": dict(inner)}:
            schema = inner
    return checked_schema(schema, name)


def checked_schema(schema: Any, name: str) -> Schema:
    """Return a schema, or raise `UsageError` unless it is a sound one."""
    if not isinstance(schema, dict) or not schema.keys() & _SHAPES:
        raise UsageError(
            f"{name} is no JSON Schema. Write one such as "
            '{"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}.'
        )
    try:
        dialect_of(schema).check_schema(schema, format_checker=None)  # type: ignore[call-arg]
    except SchemaError as error:
        raise UsageError(f"{name} is no JSON Schema: {error.json_path}: {error.message}.") from None
    _subschemas(schema)  # It follows each reference, and refuses one that leads nowhere.
    return schema


def closed(schema: Schema) -> Schema:
    """Return a schema whose objects have only the fields that they name, unless they say otherwise.

    JSON Schema allows any others, and a model that may invent fields does. A schema that assembles
    an object from several parts stays as it is, since each part would forbid the others' fields.
    """
    schema = deepcopy(schema)
    parts = _subschemas(schema)
    objects = [each for each in parts if each.get("properties")]
    has_all_of = any(len(each.get("allOf", ())) > 1 for each in parts)
    if has_all_of or any(each.keys() & _COMBINERS for each in objects):
        return schema
    for each in objects:
        each.setdefault("type", "object")
        if "minProperties" not in each and each["properties"].keys() >= {*each.get("required", ())}:
            each.setdefault("additionalProperties", False)
    return schema


def is_strict(schema: Schema) -> bool:
    """Return whether OpenAI's strict mode takes a schema. It refuses a request with any other."""

    def is_taken(each: Schema) -> bool:
        is_whole = each.get("additionalProperties") is False
        is_whole &= each.get("properties", {}).keys() == {*each.get("required", ())}
        is_object = "properties" in each or each.get("type") == "object"
        return each.keys() <= _STRICT_KEYWORDS and (is_whole or not is_object)

    return schema.get("type") == "object" and all(map(is_taken, _subschemas(schema)))


def column_of(schema: Schema) -> ColumnType:
    """Return the Parquet column that holds all values of a closed schema."""

    def column(each: Any, followed: tuple[str, ...]) -> ColumnType:
        match each:
            case {"$ref": reference} if reference not in followed:
                return column(_target_of(reference, schema), (*followed, reference))
            case {"allOf": [one]} if "type" not in each:
                return column(one, followed)
            case {"anyOf": [one, {"type": "null"}] | [{"type": "null"}, one]}:
                return column(one, followed)
            case {"type": [one] | [one, "null"] | ["null", one]}:
                return column(each | {"type": one}, followed)
            case {"type": str(name)} if name in _SCALARS:
                return _SCALARS[name]
            case {"enum": values}:
                return column_types([{"it": value} for value in values]).get("it", "json")
            case {"type": "array", "items": items} if "prefixItems" not in each:
                inner = column(items, followed)
                return "json" if inner == "json" else [inner]
            case {"type": "object", "properties": named, "additionalProperties": False}:
                fields = {name: column(field, followed) for name, field in named.items()}
                is_fixed = fields and "patternProperties" not in each
                return fields if is_fixed and "json" not in fields.values() else "json"
        return "json"

    return column(schema, ())


def _subschemas(schema: Schema) -> list[Schema]:
    """Return a schema with all that it holds or refers to, each once."""
    found: dict[int, Schema] = {}
    waiting: list[Any] = [schema]
    while waiting:
        each = waiting.pop()
        if isinstance(each, list):  # Up to draft 7, "items" may be a list.
            waiting += each
        elif isinstance(each, dict) and id(each) not in found:
            found[id(each)] = each
            waiting += DRAFT202012.subresources_of(each)
            if "$ref" in each:
                waiting.append(_target_of(each["$ref"], schema))
    return list(found.values())


def _target_of(reference: str, schema: Schema) -> Any:
    root = DRAFT202012.create_resource(schema)
    try:
        return Registry().resolver_with_root(root).lookup(reference).contents
    except Unresolvable:
        raise UsageError(f"The schema refers to {reference}, which it does not hold.") from None
