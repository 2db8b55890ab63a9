"""generate under --schema, --choices and --regex, with a real chat model."""

import json
import re
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import BaseModel, Field

from harness.models import CHAT
from shardmill.client import Generate, UsageError


class Person(BaseModel):
    name: str = Field(max_length=30)
    age: int = Field(ge=0, le=120)
    pet: Literal["cat", "dog"] | None


PEOPLE = ["Ada is 36, and has a cat.", "Bob is 52, and has a dog."]
EXTRACT = {"model": CHAT, "prompt": "{text}\nGive the name, the age and the pet as JSON."}


def test_outputs_fit_a_pydantic_model_and_are_a_struct_in_parquet(gpu_mill, tmp_path):
    (tmp_path / "in.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in PEOPLE))
    (tmp_path / "person.json").write_text(json.dumps(Person.model_json_schema()))
    rows = gpu_mill.run(Generate(schema=Person, **EXTRACT), PEOPLE)
    people = [Person.model_validate(row.output) for row in rows]
    assert [(person.name, person.age) for person in people] == [("Ada", 36), ("Bob", 52)]

    def submit(schema=tmp_path / "person.json"):
        spec = Generate(schema=schema, format="parquet", **EXTRACT)
        return gpu_mill.submit(spec, tmp_path / "in.jsonl", output=tmp_path / "out")

    assert [row.output for row in submit().results()] == [row.output for row in rows]
    column = pq.read_schema(next((tmp_path / "out").glob("part-*"))).field("output").type
    assert column == pa.struct({"name": pa.string(), "age": pa.int64(), "pet": pa.string()})
    assert len(list(submit(Person).results())) == 2  # The same schema, so the same job.
    (tmp_path / "person.json").write_text('{"type": "string"}')
    with pytest.raises(UsageError, match="schema"):
        submit().wait()
    plain = Generate(format="parquet", **EXTRACT)
    with pytest.raises(UsageError, match="schema"):
        gpu_mill.submit(plain, tmp_path / "in.jsonl", output=tmp_path / "out").wait()


def test_an_output_that_is_cut_off_fails_with_its_text(gpu_mill):
    spec = Generate(schema=Person, max_new_tokens=4, **EXTRACT)
    [failure] = gpu_mill.run(spec, PEOPLE[:1], return_errors=True)
    assert failure.error.startswith('Its completion was cut off by the token limit. It is: {"name"')


def test_choices(gpu_mill):
    questions = ["What is the capital of France?", "What is the capital of Italy?"]
    choices = ["The capital of Italy is Rome.", "The capital of France is Paris.", 'Köln "1"']
    rows = gpu_mill.run(Generate(model=CHAT, choices=choices), questions)
    assert [row.output for row in rows] == [choices[1], choices[0]]


def test_an_output_that_is_complete_at_the_limit_is_not_cut_off(gpu_mill):
    [row] = gpu_mill.run(Generate(model=CHAT, choices="a,b", max_new_tokens=1), ["a or b?"])
    assert (row.output, row.finish_reason) in {("a", "stop"), ("b", "stop")}


def test_samples_match_a_regex(gpu_mill):
    pattern = r"^[A-Z][a-zé]{2,5}/\d{2}$"
    spec = Generate(model=CHAT, regex=pattern, temperature=2, top_k=5, seed=0)
    outputs = [row.output for row in gpu_mill.run(spec, ["Invent a code."] * 8)]
    assert all(re.fullmatch(pattern, output) for output in outputs)
    assert len(set(outputs)) > 1


def test_a_variable_that_the_chat_template_lacks_is_refused(gpu_mill):
    with pytest.raises(UsageError, match=r"--no-thinking has no effect: .* enable_thinking"):
        gpu_mill.run(Generate(model=CHAT, no_thinking=True), ["Hi"])
