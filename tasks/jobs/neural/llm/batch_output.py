"""`--format openai`: write rows as the lines of OpenAI's Batch output."""

from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from hashlib import blake2b
from itertools import accumulate
from typing import Any, NamedTuple

from shardmill.tasks.api import JsonlPart, as_json

_FINISH_REASONS = {"length", "tool_calls"}


class BatchFacts(NamedTuple):
    """What a line needs beside the row. The task gives it as the row's "batch"."""

    custom_id: Any
    model: str
    is_chat: bool


class BatchPart(JsonlPart):
    def convert(self, copied: dict[str, Any], result: dict[str, Any]) -> bytes | Iterator[bytes]:
        facts: BatchFacts = result["batch"]
        custom_id = facts.custom_id or copied["id"]
        custom_id = custom_id if isinstance(custom_id, str) else as_json(custom_id).decode()
        name = blake2b(as_json([self._created, custom_id]), digest_size=12).hexdigest()
        choice_of = _chat_choice if facts.is_chat else _text_choice
        body = {
            "id": f"chatcmpl-{name}" if facts.is_chat else f"cmpl-{name}",
            "object": "chat.completion" if facts.is_chat else "text_completion",
            "created": self._created,
            "model": facts.model,
            "choices": [
                {"index": index, **choice_of(sample), "finish_reason": _finish_reason_of(sample)}
                for index, sample in enumerate(result.get("samples", [result]))
            ],
            "usage": _usage_of(result),
        }
        line = {
            "id": f"batch_req_{name}",
            "custom_id": custom_id,
            "response": {"status_code": 200, "request_id": name, "body": body},
            "error": None,
        }
        return super().convert(line, {k: v for k, v in copied.items() if k not in line})

    @cached_property
    def _created(self) -> int:
        """The time of the job's plan, so that a resume writes the same lines."""
        return int(datetime.fromisoformat(self.settings["date"]).timestamp())


def _finish_reason_of(sample: dict[str, Any]) -> str:
    return sample["finish_reason"] if sample["finish_reason"] in _FINISH_REASONS else "stop"


def _usage_of(row: dict[str, Any]) -> dict[str, int] | None:
    prompt, completion = row.get("prompt_tokens"), row.get("completion_tokens")
    if prompt is None or completion is None:
        return None
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
    }


def _chat_choice(sample: dict[str, Any]) -> dict[str, Any]:
    content = sample["completion"] or (None if "tool_calls" in sample else "")
    message = {"role": "assistant", "content": content, "refusal": None}
    message |= {name: sample[name] for name in ("tool_calls", "reasoning") if name in sample}
    if "logprobs" not in sample:
        return {"message": message, "logprobs": None}
    tokens = [
        _with_bytes(each) | {"top_logprobs": list(map(_with_bytes, each.get("top_logprobs", [])))}
        for each in sample["logprobs"]
    ]
    return {"message": message, "logprobs": {"content": tokens, "refusal": None}}


def _with_bytes(entry: dict[str, Any]) -> dict[str, Any]:
    """Add a token's bytes. Of one that holds part of a character, they are not known."""
    token = entry["token"]
    return entry | {"bytes": None if "\ufffd" in token else list(token.encode())}


def _text_choice(sample: dict[str, Any]) -> dict[str, Any]:
    if (entries := sample.get("logprobs")) is None:
        return {"text": sample["completion"], "logprobs": None}
    tokens = [each["token"] for each in entries]
    logprobs = {
        "tokens": tokens,
        "token_logprobs": [each["logprob"] for each in entries],
        "text_offset": list(accumulate(map(len, tokens), initial=0))[:-1],
        "top_logprobs": [
            {other["token"]: other["logprob"] for other in each.get("top_logprobs", [])}
            for each in entries
        ],
    }
    return {"text": sample["completion"], "logprobs": logprobs}
