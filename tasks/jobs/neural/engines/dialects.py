"""Where OpenAI-compatible servers differ. A server tells its kind as the owner of its models."""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple


class Dialect(NamedTuple):
    limit_field: str = "max_tokens"
    penalty_field: str = "repetition_penalty"
    #: Sent unless a request says otherwise, since the server's own defaults would change a result.
    neutral: Mapping[str, Any] = {}
    #: Whether it takes `chat_template_kwargs` for sure. Hosted APIs refuse unknown fields.
    has_template_options: bool = False
    #: Sent to have it continue an assistant's message.
    continuing: Mapping[str, Any] = {}
    #: Whether the reply then repeats the start of that message.
    repeats_start: bool = False
    takes_n: bool = True
    #: Whether /completions takes a schema as `json_schema`, and ignores `response_format`.
    has_bare_schema: bool = False
    #: Whether its patterns lack \d, \w, \s and (?:.
    has_plain_patterns: bool = False
    #: The parameters of Batch lines that it would take, and then ignore.
    ignored: Container[str] = ()


_ONLY_HOSTED = {"prediction", "service_tier", "store", "verbosity"}
_NO_PENALTIES = {"frequency_penalty": 0, "presence_penalty": 0, "min_p": 0}

GENERIC = Dialect()
_OPENAI = Dialect(limit_field="max_completion_tokens")
_VLLM = Dialect(
    neutral={"top_k": -1, "repetition_penalty": 1, **_NO_PENALTIES},
    has_template_options=True,
    continuing={"continue_final_message": True, "add_generation_prompt": False},
    ignored=_ONLY_HOSTED,
)
_LLAMA_CPP = Dialect(
    penalty_field="repeat_penalty",
    neutral={"top_k": 0, "repeat_penalty": 1, "repeat_last_n": -1, **_NO_PENALTIES},
    has_template_options=True,
    repeats_start=True,
    takes_n=False,  # It refuses more samples than it has slots, and counts the tokens of one.
    has_bare_schema=True,
    has_plain_patterns=True,
    ignored={*_ONLY_HOSTED, "reasoning_effort"},
)

BY_OWNER = {
    "llamacpp": _LLAMA_CPP,
    "openai": _OPENAI,
    "sglang": _VLLM,
    "system": _OPENAI,
    "vllm": _VLLM,
}
