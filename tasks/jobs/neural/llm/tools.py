"""The tools that a record offers a model, and the calls that a model writes as text."""

import json
import re
from contextlib import suppress
from hashlib import blake2b
from typing import Any

Tool = dict[str, Any]

_NO_TOOLS = 'Its tools must be a list of objects that each have a "function" with a "name".'
_TAGGED = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


def read_tools(value: Any) -> list[Tool] | None:
    """Return a record's tools in OpenAI's form, or None if it has none. Else raise `ValueError`."""
    if not value:
        return None
    with suppress(TypeError, ValueError):  # A table's cell holds them as JSON.
        value = json.loads(value)
    if not isinstance(value, list):
        raise ValueError(_NO_TOOLS)
    return list(map(_tool_of, value)) or None


def offer_in_words(tools: list[Tool]) -> str:
    """Return a system message that offers tools, for a chat template that knows none."""
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    return (
        f"You may call these functions:\n{listed}\n"
        'To call one, write <tool_call>{"name": ..., "arguments": {...}}</tool_call>'
    )


def schema_of_a_call(tools: list[Tool], choice: str | dict[str, Any]) -> dict[str, Any]:
    """Return the JSON Schema of a call that a `tool_choice` requires."""
    functions = [tool["function"] for tool in tools]
    match choice:
        case {"function": {"name": name}}:
            functions = [function for function in functions if function["name"] == name]
    if not functions:
        raise ValueError("Its tool_choice requires a tool that it does not have.")
    calls, shared = [], dict[str, Any]()
    for function in functions:
        arguments = {"type": "object", **function.get("parameters", {})}
        shared |= arguments.pop("$defs", {})
        properties = {"name": {"const": function["name"]}, "arguments": arguments}
        calls.append({"type": "object", "properties": properties, "required": [*properties]})
    return {"anyOf": calls, "$defs": shared}


def split_calls(text: str, tools: list[Tool]) -> tuple[str, list[dict[str, Any]] | None]:
    """Return a completion without its tool calls, and those in OpenAI's form.

    Qwen and Hermes put each call into <tool_call> tags. Llama and Mistral write nothing but JSON.
    Whatever is no sound call of an offered tool stays text.
    """
    tagged = _TAGGED.findall(text)
    try:
        values = [json.loads(each) for each in tagged or [text]]
    except ValueError:
        return text, None
    names, calls = {tool["function"]["name"] for tool in tools}, list[dict[str, Any]]()
    for value in values[0] if isinstance(values[0], list) else values:
        match value:
            case {"name": str(name), "arguments": given} | {
                "name": str(name),
                "parameters": given,
            } if name in names:
                calls.append(call_of(name, given, f"{len(calls)} {text}"))
            case _:
                return text, None
    return (_TAGGED.sub("", text).strip() if tagged else "", calls) if calls else (text, None)


def call_of(name: str, arguments: Any, seed: str) -> dict[str, Any]:
    """Return a call in OpenAI's form, with an id that follows from `seed`."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    own_id = f"call_{blake2b(seed.encode(), digest_size=8).hexdigest()}"
    return {"id": own_id, "type": "function", "function": {"name": name, "arguments": text}}


def _tool_of(value: Any) -> Tool:
    match value:
        case {"function": {"name": str()} as function} | ({"name": str()} as function):
            return {"type": "function", "function": _without_nulls(function)}
    raise ValueError(_NO_TOOLS)


def _without_nulls(value: Any) -> Any:
    """In a table, each tool has the parameters of all, and null in those that it lacks."""
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    return value
