import json
from typing import Literal

import pytest
from pydantic import BaseModel, ValidationError

from shardmill.client import Generate, UsageError
from shardmill.tasks.jobs.neural.generation.grammars import check_grammar
from shardmill.tasks.jobs.neural.llm.constraints import Choices, JsonSchema, Regex
from shardmill.tasks.jobs.neural.llm.schemas import closed, read_schema
from shardmill.tasks.jobs.neural.llm.validating import validator_of


class Place(BaseModel):
    name: str
    height: float | None


class Trip(BaseModel):
    by: Literal["bus", "train"]
    days: int
    stops: list[Place]


class Tree(BaseModel):
    children: list["Tree"]


CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@pytest.mark.parametrize(
    ("schema", "column"),
    [
        (
            Trip.model_json_schema(),
            {"by": "str", "days": "int", "stops": [{"name": "str", "height": "float"}]},
        ),
        (Tree.model_json_schema(), "json"),
        (CITY | {"additionalProperties": True}, "json"),
        (CITY | {"patternProperties": {"^x": {"type": "string"}}}, "json"),
        ({"allOf": [{"$ref": "#/components/a"}], "components": {"a": CITY}}, {"city": "str"}),
        ({"properties": CITY["properties"]}, {"city": "str"}),
        ({"type": ["integer", "null"]}, "int"),
        ({"enum": [1, 2.5, None]}, "float"),
        ({"type": ["integer", "string"]}, "json"),
    ],
)
def test_a_schema_gives_the_column_that_holds_all_its_values(schema, column):
    assert JsonSchema(read_schema(schema)).column == column


def test_closing_forbids_invented_fields_and_none_that_the_schema_asks_for():
    assert not validator_of(closed(CITY)).is_valid({"city": "Rome", "mood": "sunny"})
    land = {"properties": {"land": {"type": "string"}}, "required": ["land"]}
    for schema in (
        {"allOf": [CITY, land]},
        CITY | {"anyOf": [land]},
        CITY | {"required": ["land"]},
        CITY | {"if": CITY, "then": land},
        CITY | {"dependentRequired": {"city": ["land"]}},
    ):
        assert validator_of(closed(schema)).is_valid({"city": "Rome", "land": "Italy"})


def test_a_schema_file_is_read_as_people_save_it(tmp_path):
    for content in (CITY, {"type": "json_schema", "json_schema": {"name": "c", "schema": CITY}}):
        text = "\ufeff" + json.dumps(content, indent=2).replace("\n", "\r\n")
        (tmp_path / "s.json").write_text(text)
        assert read_schema(str(tmp_path / "s.json")) == CITY


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"city": "string"}, "is no JSON Schema. Write one such as"),
        ({"type": "text"}, r"is no JSON Schema: \$.type"),
        ({"items": {"$ref": "#/$defs/gone"}}, "refers to #/\\$defs/gone"),
        ({"$ref": "file:///nowhere/other.json"}, "refers to file:///nowhere/other.json"),
        ({"$schema": 5, "type": "string"}, "is no JSON Schema"),
        ({"type": "string", "pattern": "^(?!a)"}, r"look-around.* in \^\(\?!a\)"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "--schema cannot be used"),
    ],
)
def test_a_faulty_schema_is_refused(schema, message):
    with pytest.raises(UsageError, match=message):
        check_grammar(JsonSchema(read_schema(schema)))


@pytest.mark.parametrize("pattern", ["(a", r"(?<=a)b", r"(a)\1"])
def test_a_faulty_regex_is_refused(pattern):
    with pytest.raises(UsageError, match="--regex cannot be used"):
        check_grammar(Regex(pattern))


@pytest.mark.parametrize(
    ("constraint", "text", "finish_reason", "reason"),
    [
        (JsonSchema(CITY), '{"city": 1}', "stop", "$.city: 1 is not of type 'string'"),
        (JsonSchema(CITY), "Rome", "stop", "does not fit --schema"),
        (JsonSchema({"type": "number"}), "1e999", "stop", "no finite number"),
        (JsonSchema({"multipleOf": 0.01}), "0.015", "stop", "not a multiple of 0.01"),
        (JsonSchema({"format": "date"}), '"2023-02-29"', "stop", "is not a 'date'"),
        (JsonSchema({"format": "date-time"}), '"2023-02-29T10:00:00Z"', "stop", "'date-time'"),
        (JsonSchema({"pattern": r"^\p{L}+$"}), '"a1"', "stop", "does not match"),
        (Choices(["yes", "no"]), "maybe", "stop", "none of them"),
        (Regex("a|b"), "ab", "stop", "does not match"),
        (Regex(r"\d+"), "12", "length", "cut off by the token limit"),
    ],
)
def test_a_completion_that_does_not_fit_fails_with_its_text(
    constraint, text, finish_reason, reason
):
    with pytest.raises(ValueError, match="Its completion") as failed:
        constraint.checked_output(text, finish_reason)
    assert reason in str(failed.value)
    assert str(failed.value).endswith(f"It is: {text}")


def test_the_spec_takes_one_constraint_and_survives_the_broker():
    spec = Generate(schema=Trip, template_options={"a": "false", "b": "low", "c": '"1"'})
    assert spec.output_schema == Trip.model_json_schema()
    assert spec.template_variables == {"a": False, "b": "low", "c": "1"}
    assert Generate.model_validate(spec.parameters).parameters == spec.parameters
    assert Generate(choices="yes, no").choices == ("yes", "no")
    assert Generate(choices=["yes, please", "no"]).choices == ("yes, please", "no")
    assert Generate(keep=["output"]).keep == ("output",)
    for options in ({"regex": "a"}, {"stop": "}"}, {"keep": ["output"]}):
        with pytest.raises(ValidationError):
            Generate(schema=Trip, **options)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "number", "multipleOf": 0.01}, 19.99),
        ({"type": "string", "pattern": r"^\p{L}+(?<year>\d{4})$"}, "Köln2024"),
        ({"type": "string", "format": "date-time"}, "2024-02-29T10:00:00Z"),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "items": [CITY]}, [{"city": "Ur"}]),
    ],
)
def test_a_right_answer_passes(schema, value):
    constraint = JsonSchema(read_schema(schema))
    check_grammar(constraint)
    assert constraint.output_of(json.dumps(value)) == value


def test_a_long_regex_can_be_checked():
    assert Regex(r"\w{1,500}").output_of("Köln") == "Köln"
