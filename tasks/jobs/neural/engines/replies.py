"""Read a server's reply: a completion, or what went wrong and who is to blame."""

import re
import time
from array import array
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec
from msgspec import Struct

from shardmill.tasks.jobs.neural.engines.bodies import WRAPPED, is_wrapped
from shardmill.tasks.jobs.neural.engines.dialects import Dialect
from shardmill.tasks.jobs.neural.llm.reasoning import split_thoughts
from shardmill.tasks.jobs.neural.llm.requests import Choice, Completion, Request, TooLong
from shardmill.tasks.jobs.neural.llm.tools import call_of

_LONGEST_REASON = 500
_LONGEST_RETRY_AFTER = 3600
_UNLIKELY = -9999.0  # OpenAI's log probability for a token of none.
_TOO_LONG = re.compile(r"(?i)context[ _](length|size|window)|too long|too large|maximum model len")
_NO_SUCH_MODEL = re.compile(
    r"(?i)model_not_found|(invalid|unknown|no such) model|not a valid model"
    r"|\bmodel \S+ (does not exist|not found)"
)
_WRONG_KEY = re.compile(r"(?i)api[ _]key")


class Fault(Exception):
    """A request has failed, and may succeed if it is sent again."""

    #: How much it counts against a request that fails while others succeed.
    strikes = 1.0
    #: Whether the server has too much to do, and how long it asks us to wait.
    is_overload = False
    retry_after = 0.0


class Busy(Fault):
    strikes, is_overload = 1 / 3, True


class Late(Fault):
    strikes, is_overload = 3.0, True


class Down(Fault):
    """The server cannot be reached, so no request is to blame."""


class Denied(Exception):
    """The server refuses the worker's key, or the job's URL or model."""

    is_for_the_model = False
    #: Whether one record could also cause this reply, as by a model of its own or its content.
    may_be_for_the_record = False


class _Function(Struct):
    name: str
    arguments: Any = None


class _Call(Struct):
    function: _Function
    id: str | None = None


class _Message(Struct):
    content: str | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None


class _Token(Struct):
    token: str
    logprob: float | None
    top_logprobs: list["_Token"] | None = None


class _Logprobs(Struct):
    content: list[_Token] | None = None
    # The form of /completions.
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float] | None] | None = None


class _Choice(Struct):
    finish_reason: str | None = None
    message: _Message | None = None
    text: str | None = None
    logprobs: _Logprobs | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Embedding(Struct):
    embedding: bytes | list[float]


class _Reply(Struct):
    data: list[_Embedding] | None = None
    choices: list[_Choice] | None = None
    model: str | None = None
    usage: _Usage | None = None


_decode = msgspec.json.Decoder(_Reply).decode


def completion_in(content: bytes, request: Request, model: str, dialect: Dialect) -> Completion:
    """Read a reply of status 200. Raise `Fault` if it is unsound, or `ValueError` for a refusal."""
    try:
        reply = _decode(content)
    except ValueError as error:
        raise Fault(f"its reply is no completion: {error}") from None
    usage = reply.usage or _Usage()
    if request.embeds and reply.data:
        vector = reply.data[0].embedding
        packed = vector if isinstance(vector, bytes) else array("f", vector).tobytes()
        return Completion([Choice("", "stop", embedding=packed)], model, usage.prompt_tokens, 0)
    if request.embeds or not reply.choices:
        raise Fault(f"its reply has no choices: {reason_in(content)}")
    choices = [_choice_of(choice, request, dialect) for choice in reply.choices]
    return Completion(choices, reply.model or model, usage.prompt_tokens, usage.completion_tokens)


def error_in(status: int, headers: Mapping[str, str], content: bytes) -> Exception:
    """Return what a reply of another status means. A `ValueError` fails its record."""
    reason = f"{status}: {reason_in(content)}"
    is_for_the_model = status == 404 or (status == 400 and bool(_NO_SUCH_MODEL.search(reason)))
    is_for_the_key = status in (401, 402, 403) or (status == 400 and _WRONG_KEY.search(reason))
    is_out_of_quota = status == 429 and b"insufficient_quota" in content
    if is_for_the_model or is_for_the_key or is_out_of_quota or status == 405 or status < 400:
        denied = Denied(reason)
        denied.is_for_the_model = is_for_the_model
        denied.may_be_for_the_record = status in (400, 403, 404)
        return denied
    is_over_the_limit = status == 429 and "request too large" in reason.lower()  # OpenAI's words.
    is_past_the_batch = status == 500 and "too large to process" in reason  # llama.cpp's.
    if (
        is_over_the_limit
        or is_past_the_batch
        or (status < 500 and status not in (408, 409, 425, 429))
    ):
        kind = TooLong if _TOO_LONG.search(reason) else ValueError
        return kind(f"The server refused it ({reason}).")
    error = Busy(reason) if status in (429, 503, 529) else Fault(reason)
    error.retry_after = min(_retry_after(headers), _LONGEST_RETRY_AFTER)
    return error


def reason_in(content: bytes) -> str:
    """Return a server's own words for an error, on one line."""
    text = content.decode(errors="replace")
    with suppress(ValueError):
        match msgspec.json.decode(content):
            case (
                {"error": {"message": str(own)}}
                | {"error": str(own)}
                | {"message": str(own)}
                | {"detail": str(own)}
            ):
                text = own
    return " ".join(text.split())[:_LONGEST_REASON].rstrip(".") or "no reason given"


def _retry_after(headers: Mapping[str, str]) -> float:
    given = headers.get("Retry-After", "")
    if re.fullmatch(r"\d+(\.\d+)?", given):
        return float(given)
    with suppress(ValueError):
        return parsedate_to_datetime(given).timestamp() - time.time()
    return 0


def _choice_of(given: _Choice, request: Request, dialect: Dialect) -> Choice:
    message = given.message or _Message(content=given.text)
    if message.refusal:
        raise ValueError(f"The model refused: {message.refusal}")
    if given.finish_reason == "content_filter":
        raise ValueError("The server's content filter stopped its completion.")
    if given.finish_reason in (None, "abort", "error") or (
        given.message is None and given.text is None
    ):
        raise Fault(f"its completion is unfinished, with the finish_reason {given.finish_reason}")
    is_cut = given.finish_reason in ("length", "max_tokens", "model_length")
    choice = Choice(message.content or "", "length" if is_cut else "stop")
    if (
        isinstance(request.prompt, list)
        and request.prompt[-1]["role"] == "assistant"
        and dialect.repeats_start
    ):
        choice.text = choice.text.removeprefix(str(request.prompt[-1]["content"]))
    if thoughts := (message.reasoning or message.reasoning_content or "").strip():
        choice.reasoning, choice.text = thoughts, choice.text.lstrip()
    elif not request.raw:
        choice.reasoning, choice.text = split_thoughts(choice.text)
    if message.tool_calls:
        choice.tool_calls = [
            _call_of(number, call) for number, call in enumerate(message.tool_calls)
        ]
        choice.finish_reason = "length" if is_cut else "tool_calls"
    if request.top_logprobs is not None and given.logprobs:
        choice.logprobs = [
            _entry_of(each, request.top_logprobs) for each in _tokens_in(given.logprobs)
        ]
    if is_wrapped(request):
        _unwrap(choice)
    return choice


def _call_of(number: int, call: _Call) -> dict[str, Any]:
    own = call_of(call.function.name, call.function.arguments or {}, f"{number} {call}")
    return own | {"id": call.id or own["id"]}


def _tokens_in(logprobs: _Logprobs) -> list[_Token]:
    if logprobs.tokens is None:
        return logprobs.content or []
    tops = logprobs.top_logprobs or [None] * len(logprobs.tokens)
    return [
        _Token(token, logprob, [_Token(*other) for other in (top or {}).items()])
        for token, logprob, top in zip(
            logprobs.tokens, logprobs.token_logprobs or [], tops, strict=False
        )
    ]


def _entry_of(token: _Token, alternatives: int = 0) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "token": token.token,
        "logprob": _UNLIKELY if token.logprob is None else token.logprob,
    }
    if alternatives:
        entry["top_logprobs"] = list(map(_entry_of, token.top_logprobs or []))[:alternatives]
    return entry


def _unwrap(choice: Choice) -> None:
    """Leave of a choice the wrapped text alone, with its tokens. Any other text stays as it is."""
    try:
        value = msgspec.json.decode(choice.text, type=dict[str, str])[WRAPPED]
    except (ValueError, KeyError):
        return
    choice.text, choice.finish_reason = value, "stop"
    written = "".join(entry["token"] for entry in choice.logprobs or [])
    if choice.logprobs and (found := re.search(rf'(?s).*"{WRAPPED}"\s*:\s*"(.*)"', written)):
        own, start = [], 0
        for entry in choice.logprobs:
            end = start + len(entry["token"])
            if start < found.end(1) and end > found.start(1):
                own.append(entry)
            start = end
        choice.logprobs = own
