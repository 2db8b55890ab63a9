"""How a job's texts become words, in the terms of tokenizer.json."""

import json
import shlex
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shardmill.broker.specs import TrainBpe
from shardmill.tasks.api import UsageError
from shardmill.tasks.jobs.bpe.alphabets import Existing
from shardmill.tasks.jobs.bpe.patterns import PATTERNS

BYTE_LEVEL = {
    "type": "ByteLevel",
    "add_prefix_space": False,
    "trim_offsets": False,
    "use_regex": False,
}


@dataclass(frozen=True)
class Splitting:
    special_tokens: tuple[str, ...]
    normalizer: dict[str, Any] | None
    #: None for the classic form.
    pre_tokenizer: dict[str, Any] | None

    @cached_property
    def scanner(self) -> str | None:
        """The name of the compiled scanner that cuts text in this way, if there is one."""
        own = _essence(self.pre_tokenizer)
        return next((name for name in PATTERNS if _essence(_pre_tokenizer(name)) == own), None)

    @property
    def signature(self) -> str:
        """A text that names this splitting. Counts can be added up if theirs is the same."""
        return json.dumps([self.normalizer, _essence(self.pre_tokenizer)], sort_keys=True)

    @cached_property
    def engine(self) -> Any:
        """A `Tokenizer` that has this normalizer and this pre-tokenizer, and no more."""
        from tokenizers import Tokenizer

        steps = {"normalizer": self.normalizer, "pre_tokenizer": self.pre_tokenizer}
        try:
            return Tokenizer.from_str(
                json.dumps({**steps, "model": {"type": "BPE", "vocab": {}, "merges": []}})
            )
        except Exception as error:  # tokenizers raises nothing narrower.
            cause = str(error).partition(" at line")[0]
            raise UsageError(f"tokenizers does not take this --pattern ({cause}).") from None


def splitting_of(spec: TrainBpe, base: Existing | None = None) -> Splitting:
    if base:
        added = tuple(token["content"] for token in base.tokenizer["added_tokens"])
        return Splitting(added, base.tokenizer["normalizer"], base.tokenizer["pre_tokenizer"])
    normalizer = {"type": spec.normalize.upper()} if spec.normalize else None
    pre_tokenizer = _split_at(spec.pattern) if spec.pattern else _pre_tokenizer(spec.pretokenizer)
    return Splitting(spec.special_tokens, normalizer, pre_tokenizer)


def options_for(signature: str) -> str | None:
    """Return the options that split text as this signature says, unless it took --extend."""
    normalizer, pre_tokenizer = json.loads(signature)
    if normalizer not in (None, {"type": "NFC"}, {"type": "NFKC"}):
        return None
    form = f"--normalize {normalizer['type'].lower()}" if normalizer else "no --normalize"
    if name := Splitting((), normalizer, pre_tokenizer).scanner:
        return f"--pretokenizer {name} and {form}"
    match pre_tokenizer:
        case {"pretokenizers": [{"pattern": {"Regex": pattern}}, _]}:
            if pre_tokenizer == _essence(_split_at(pattern)):
                return f"--pattern {shlex.quote(pattern)} and {form}"
    return None


def _pre_tokenizer(name: str) -> dict[str, Any] | None:
    if name == "gpt2":
        return {**BYTE_LEVEL, "use_regex": True}  # Its pattern, in the form that all tools know.
    return None if name == "classic" else _split_at(PATTERNS[name])


def _split_at(pattern: str) -> dict[str, Any]:
    split = {
        "type": "Split",
        "pattern": {"Regex": pattern},
        "behavior": "Isolated",
        "invert": False,
    }
    return {"type": "Sequence", "pretokenizers": [split, BYTE_LEVEL]}


def _essence(step: Any) -> Any:
    """Return a step of tokenizer.json without the settings that bear only on offsets."""
    if isinstance(step, dict):
        return {name: _essence(value) for name, value in step.items() if name != "trim_offsets"}
    return list(map(_essence, step)) if isinstance(step, list) else step
