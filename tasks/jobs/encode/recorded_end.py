"""Find a wrong end token in a tokenizer_config.json of Shardmill 0.1.0.

That release recorded the first special token as the `eos_token`, even if it was `<|bos|>`. Today
such a choice can only be the user's own, and the file then says so.
"""

from collections.abc import Mapping
from typing import Any

from shardmill.broker.specs.end_token import has_another_role, likely_end_tokens
from shardmill.tasks.api import UsageError, some_of

CONFIRMED = "eos_token_confirmed"

_KEYS_OF_OURS = {
    "tokenizer_class",
    "clean_up_tokenization_spaces",
    "eos_token",
    "additional_special_tokens",
}


def has_doubtful_end_token(config: Mapping[str, Any]) -> bool:
    """Return whether train-bpe wrote this config, and its tokens' names speak against its end."""
    # --extend may have added tokens with other roles.
    keys = {key for key in config if key == "eos_token" or not key.endswith("_token")}
    if keys != _KEYS_OF_OURS or not config["additional_special_tokens"]:
        return False
    end, others = config["eos_token"], config["additional_special_tokens"]
    if not all(isinstance(token, str) for token in [end, *others]) or likely_end_tokens([end]):
        return False
    return has_another_role(end) or bool(likely_end_tokens(others))


def check_end_token(tokenizer: str, config: Mapping[str, Any]) -> None:
    if has_doubtful_end_token(config):
        end, others = config["eos_token"], config["additional_special_tokens"]
        raise UsageError(
            f"{tokenizer} names {end} as its end token only because that was its first special "
            f"token. Choose one with --eos-token: {some_of(likely_end_tokens(others) or others)}, "
            f"or {end} to keep it."
        )
