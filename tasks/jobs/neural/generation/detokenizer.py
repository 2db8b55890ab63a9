"""From a sequence's tokens to its text."""

from functools import cached_property
from typing import Any

from shardmill.tasks.jobs.neural.generation.sequence import Scored, Sequence
from shardmill.tasks.jobs.neural.llm import reasoning
from shardmill.tasks.jobs.neural.text.reader import Reader

_CONTEXT = 4  # Tokens. A token's text may depend on those before it, as for a leading space.
#: These stay in a text even where they are special tokens, since they give it its parts.
_MARKERS = (reasoning.START, reasoning.END, "<tool_call>", "</tool_call>")


class Detokenizer:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._markers = {reader.special[each] for each in _MARKERS if each in reader.special}

    def text_of(self, sequence: Sequence) -> str:
        """Return a sequence's text, up to its first stop text."""
        text = self._whole_text_of(sequence)
        return text[: min((text.index(s) for s in sequence.stop if s in text), default=None)]

    def has_stop(self, sequence: Sequence) -> bool:
        """Return whether a sequence holds a stop text. Its last tokens are checked first."""
        stops, tokens = sequence.stop, sequence.tokens
        if tokens[-1] in map(self._reader.special.get, stops):  # Such a token is in no text.
            return True
        tail = max(len(stop.encode()) for stop in stops) + _CONTEXT
        if len(tokens) > tail and not any(map(self._decode(tokens[-tail:]).__contains__, stops)):
            return False
        return any(map(self._whole_text_of(sequence).__contains__, stops))

    def logprobs_of(self, sequence: Sequence) -> list[dict[str, Any]]:
        return [
            self._entry(own) | ({"top_logprobs": list(map(self._entry, others))} if others else {})
            for own, *others in sequence.logprobs[: len(sequence.tokens)]
        ]

    def _whole_text_of(self, sequence: Sequence) -> str:
        return self._after(
            sequence.prompt[-_CONTEXT:] if sequence.continues else [], sequence.tokens
        )

    def _entry(self, scored: Scored) -> dict[str, Any]:
        token, logprob = scored
        text = self._after(self._any_word, [token]) or self._reader.tokenizer.decode([token])
        return {"token": text, "logprob": round(logprob, 6)}

    def _after(self, context: list[int], tokens: list[int]) -> str:
        before, whole = self._decode(context), self._decode(context + tokens)
        return whole[len(before) :] if whole.startswith(before) else self._decode(tokens)

    def _decode(self, tokens: list[int]) -> str:
        return self._reader.text_of(tokens, keeping=self._markers)

    @cached_property
    def _any_word(self) -> list[int]:
        return list(self._reader.tokens("a").ids.tolist())
