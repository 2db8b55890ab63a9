"""From a record to the tokens of its prompt."""

import json
import re
from contextlib import suppress
from datetime import datetime
from typing import Any

from jinja2 import TemplateError

from shardmill.broker.specs import Generate
from shardmill.broker.specs.generate import PLACEHOLDER
from shardmill.tasks.api import MISSING, Record, field_of
from shardmill.tasks.jobs.neural.generation.messages import (
    Message,
    read_messages,
    with_calls_as_text,
)
from shardmill.tasks.jobs.neural.generation.templates import at_date
from shardmill.tasks.jobs.neural.text.reader import Reader

Messages = list[Message]

_GUARD = "\U0010fffd"  # For private use, so no model's template has it.


def content_of(record: Record, spec: Generate) -> str | Messages:
    if spec.prompt is not None:
        return PLACEHOLDER.sub(lambda found: _filled(found, record), spec.prompt)
    # A bare text gets the last of the text fields, so "conversations" cannot stand there.
    names = sorted(spec.text_fields, key=lambda name: name == "conversations")
    values = ((name, field_of(record.fields, name)) for name in names)
    present = [(name, value) for name, value in values if value not in (MISSING, None)]
    # A table has an empty cell where a record has no messages.
    name, value = next((each for each in present if each != ("messages", "")), present[0])
    if isinstance(value, str) and name not in ("messages", "conversations"):
        return value
    with suppress(TypeError, ValueError):  # A table's cell holds its messages as JSON.
        value = json.loads(value)
    if not isinstance(value, list):
        raise ValueError(f'The field "{name}" is neither text nor a list of messages.')
    return read_messages(value)


def _filled(placeholder: re.Match[str], record: Record) -> str:
    if placeholder[1]:
        return f"{{{placeholder[1]}}}"
    value = field_of(record.fields, placeholder[2])
    if value is MISSING or value is None:
        raise ValueError(f'It has no value in the field "{placeholder[2]}", which --prompt needs.')
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class Prompter:
    def __init__(self, spec: Generate, reader: Reader, date: datetime) -> None:
        """Set up the prompts. A chat template prints `date` as today's."""
        self._spec, self._reader, self._tokenizer = spec, reader, reader.tokenizer
        self._is_chat = bool(self._tokenizer.chat_template) and not spec.raw
        self._template = at_date(self._tokenizer.get_chat_template(), date) if self._is_chat else ""
        self._special = reader.special
        longest_first = sorted(self._special, key=len, reverse=True)
        self._spelled = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def tokens(self, content: str | Messages) -> list[int]:
        """Return a prompt's tokens.

        Unless `raw`, a special token that a record spells stays text.
        """
        if self._is_chat:
            return self._chat(
                [{"role": "user", "content": content}] if isinstance(content, str) else content
            )
        if not isinstance(content, str):
            why = "--raw leaves out" if self._spec.raw else "this model does not have"
            raise ValueError(f"Its messages need a chat template, which {why}.")
        if self._spec.raw:
            return list(self._tokenizer(content).input_ids)
        return self._reader.wrap(self._reader.tokens(content).ids.tolist()).ids

    def continues(self, content: str | Messages) -> bool:
        """Return whether a completion continues the prompt's last word, not a new turn."""
        return not self._is_chat if isinstance(content, str) else content[-1]["role"] == "assistant"

    def _chat(self, messages: Messages) -> list[int]:
        if self._spec.system is not None:
            if messages[0]["role"] == "system":
                raise ValueError("It has a system message of its own. Leave out --system.")
            messages = [{"role": "system", "content": self._spec.system}, *messages]
        if "tool_calls" not in self._template:
            messages = list(map(with_calls_as_text, messages))
        guarded = self._guarded(messages)
        goes_on = messages[-1]["role"] == "assistant"
        try:
            text = self._tokenizer.apply_chat_template(
                guarded,
                tokenize=False,
                add_generation_prompt=not goes_on,
                continue_final_message=goes_on,
                chat_template=self._template,
                **self._spec.template_variables,
            )
        except TemplateError as error:
            raise ValueError(f"The model's chat template refuses it ({error}).") from None
        if guarded == messages:
            return list(self._tokenizer(text, add_special_tokens=False).input_ids)
        ids: list[int] = []
        for place, part in enumerate(re.split(f"({self._spelled.pattern})", text)):
            plain = part.replace(_GUARD, "")
            ids += [self._special[part]] if place % 2 else self._reader.tokens(plain).ids.tolist()
        return ids

    def _guarded(self, value: Any) -> Any:
        """Break up the special tokens that any text in a message spells."""
        if isinstance(value, str):
            return self._spelled.sub(lambda found: _GUARD.join(found[0]), value)
        if isinstance(value, dict):
            return {self._guarded(name): self._guarded(each) for name, each in value.items()}
        return list(map(self._guarded, value)) if isinstance(value, list) else value
