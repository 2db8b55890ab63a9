"""Read a line of OpenAI's Batch files. Each of its parameters is honoured, or fails its record."""

import json
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from shardmill.broker.specs.generate import MOST_SAMPLES
from shardmill.tasks.api import UsageError
from shardmill.tasks.jobs.neural.llm.constraints import Constraint, json_schema_of
from shardmill.tasks.jobs.neural.llm.requests import Request, Sampling, Seed
from shardmill.tasks.jobs.neural.llm.tools import read_tools

_URLS = {"messages": "/chat/completions", "prompt": "/completions"}
#: These only label a request, and bear on no completion.
LABELS = {"metadata", "prompt_cache_key", "prompt_cache_retention", "safety_identifier", "user"}
#: OpenAI's parameters that are passed on to a server as they are.
_FOR_SERVER = LABELS | {
    "parallel_tool_calls",
    "prediction",
    "reasoning_effort",
    "service_tier",
    "store",
    "verbosity",
}
#: These values ask for nothing.
_NEUTRAL: dict[str, object] = {
    "best_of": 1,
    "echo": False,
    "modalities": ["text"],
    "parallel_tool_calls": True,
    "store": False,
    "stream": False,
}

Count = Annotated[int, Meta(gt=0, le=1 << 31)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
Alternatives = Annotated[int, Meta(ge=0, le=20)]
Stop = Annotated[str, Meta(min_length=1, max_length=1000)]


class _Body(Struct):
    """The parameters that every engine honours."""

    model: str | None = None
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    stop: Stop | tuple[Stop, ...] | None = None
    n: Annotated[int, Meta(gt=0, le=MOST_SAMPLES)] | None = None
    seed: int | None = None
    logprobs: bool | Alternatives | None = None
    top_logprobs: Alternatives | None = None
    response_format: dict[str, Any] | None = None
    tools: list[Any] | None = None
    tool_choice: Literal["auto", "none", "required"] | dict[str, Any] | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    temperature: Annotated[float, Meta(ge=0, le=100)] | None = None
    top_p: Annotated[float, Meta(gt=0, le=1)] | None = None
    top_k: Annotated[int, Meta(ge=-1)] | None = None
    repetition_penalty: Annotated[float, Meta(gt=0, le=100)] | None = None
    frequency_penalty: Penalty | None = None
    presence_penalty: Penalty | None = None
    logit_bias: dict[Annotated[str, Meta(pattern=r"^[0-9]+$")], float] | None = None


def with_batch_line(request: Request, line: dict[str, Any]) -> Request:
    """Return the job's request with a line's own parameters in the place of the job's."""
    given = {name: value for name, value in line["body"].items() if value is not None}
    field = "messages" if "messages" in given else "prompt"
    _check_route(line, field)
    try:
        body = msgspec.convert(given, _Body, strict=False)  # A table may hold 9 as 9.0.
    except msgspec.ValidationError as error:
        raise ValueError(f"Its body has a wrong parameter: {error}.") from None
    stop = request.stop if body.stop is None else body.stop
    own = replace(
        request,
        model=body.model,
        raw=request.raw or field == "prompt",
        tools=read_tools(body.tools),
        tool_choice=None if body.tool_choice == "auto" else body.tool_choice,
        template_variables={**request.template_variables, **(body.chat_template_kwargs or {})},
        constraint=_constraint_of(body.response_format, request.constraint),
        max_new_tokens=body.max_completion_tokens or body.max_tokens or request.max_new_tokens,
        stop=(stop,) if isinstance(stop, str) else stop,
        sampling=_sampling_of(body, request.sampling),
        seed=request.seed if body.seed is None else Seed(body.seed),
        n=body.n or request.n,
        top_logprobs=_top_logprobs_of(body, request.top_logprobs),
        for_server=_other_parameters(given, field),
    )
    if own.raw and (own.tools or own.template_variables):
        raise ValueError("Its tools or template options need messages, and it has a prompt.")
    return own


def _check_route(line: dict[str, Any], field: str) -> None:
    method, url = line.get("method") or "POST", line.get("url") or _URLS[field]
    if str(method).upper() != "POST" or str(url).removeprefix("/v1") != _URLS[field]:
        raise ValueError(
            f'It is for {method} {url}, and a body with "{field}" is for POST /v1{_URLS[field]}.'
        )


def _other_parameters(given: dict[str, Any], field: str) -> dict[str, Any]:
    others = {
        name: value
        for name, value in given.items()
        if name != field and name not in _Body.__struct_fields__ and value != _NEUTRAL.get(name)
    }
    if unknown := others.keys() - _FOR_SERVER:
        raise ValueError(f'Its parameter "{min(unknown)}" cannot be honoured.')
    return others


def _sampling_of(body: _Body, usual: Sampling) -> Sampling:
    values = {name: getattr(body, name) for name in Sampling.__struct_fields__}
    own = {name: value for name, value in values.items() if value is not None}
    if body.logit_bias is not None:
        own["logit_bias"] = tuple((int(token), bias) for token, bias in body.logit_bias.items())
    if body.top_k is not None:
        own["top_k"] = max(body.top_k, 0)
    is_narrowed = own.get("top_k") or own.get("top_p", 1) < 1
    if not usual.temperature and (is_narrowed or (body.n or 1) > 1):  # These ask for samples.
        own.setdefault("temperature", 1)
    return replace(usual, **own)


def _top_logprobs_of(body: _Body, usual: int | None) -> int | None:
    if body.top_logprobs:
        return body.top_logprobs
    if isinstance(body.logprobs, bool):
        return 0 if body.logprobs else None
    return usual if body.logprobs is None else body.logprobs


def _constraint_of(wanted: dict[str, Any] | None, usual: Constraint | None) -> Constraint | None:
    match wanted:
        case None | {"type": "text"}:
            return usual
        case _ if usual:
            raise ValueError(f"It has a response_format of its own. Leave out {usual.option}.")
        case {"type": "json_object"}:
            named: dict[str, Any] = {"schema": {"type": "object"}}
        case {"type": "json_schema", "json_schema": {"schema": dict()}}:
            named = wanted["json_schema"]
        case _:
            raise ValueError("Its response_format is none of text, json_object and json_schema.")
    labels = {name: value for name, value in named.items() if name != "schema"}
    try:
        return json_schema_of(json.dumps(named["schema"]), "response_format", json.dumps(labels))
    except UsageError as error:
        raise ValueError(str(error)) from None
