from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from shardmill.broker.specs.spec import Spec
from shardmill.broker.wording import printable

END_OF_WORD = "</w>"


class TrainBpe(Spec):
    """Train a BPE tokenizer on a corpus."""

    job = "train-bpe"
    queues = ("bpe",)

    vocab_size: int = Field(
        default=32_000,
        gt=0,
        le=10_000_000,
        description="Tokens in all: the special ones, the alphabet and the merges.",
    )
    pretokenizer: Literal["gpt4", "gpt2", "classic"] = Field(
        default="gpt4",
        description="How text is cut into words. gpt4 and gpt2 are byte-level; classic is the "
        "textbook form, with characters and </w>.",
    )
    special_tokens: tuple[str, ...] = Field(
        default_factory=lambda spec: (
            () if spec.get("pretokenizer") == "classic" else ("<|endoftext|>",)
        ),
        title="special_token",
        description="A token that is cut out of the text and gets its own id. Repeat it for more; "
        "the first is the eos_token. By default <|endoftext|>, and none for classic.",
    )
    min_frequency: int = Field(
        default=1, ge=0, le=10**18, description="Merge only pairs that occur at least this often."
    )
    max_token_length: Annotated[int, Field(gt=0, le=10**9)] | None = Field(
        default=None,
        description="Make no token longer than this: in bytes, or for classic in symbols.",
    )

    @field_validator("special_tokens")
    @classmethod
    def _each_once(cls, tokens: tuple[str, ...]) -> tuple[str, ...]:
        if "" in tokens or any(token != printable(token) for token in tokens):
            raise ValueError("A special token must be valid text, and not empty.")
        return tuple(dict.fromkeys(tokens))

    @model_validator(mode="after")
    def _special_tokens_stay_apart(self) -> Self:
        for token in self.special_tokens:
            if self.pretokenizer == "classic":
                if token.endswith("/w>") or "\\/w>" in token:
                    raise ValueError(
                        f"The special token {token!r} could be taken for a token with "
                        f"{END_OF_WORD}. Choose another."
                    )
            elif not token.isascii() and all(map(_spells_a_byte, token)):
                raise ValueError(
                    f"The special token {token!r} is also the byte-level spelling of other text, "
                    "and would decode to that. Write it in ASCII."
                )
        return self

    @model_validator(mode="after")
    def _alphabet_fits(self) -> Self:
        if self.pretokenizer != "classic":  # Its alphabet is known only once it is counted.
            own_ids = sum(len(t) > 1 or not _spells_a_byte(t) for t in self.special_tokens)
            if self.vocab_size < 256 + own_ids:
                raise ValueError(
                    f"A vocabulary of {self.vocab_size} is smaller than the alphabet of 256 bytes "
                    f"and the special tokens. Give a --vocab-size of {256 + own_ids} or more."
                )
        return self


def _spells_a_byte(character: str) -> bool:
    """Whether this is one of the 256 characters that byte-level vocabularies are written in."""
    return "!" <= character <= "~" or ("¡" <= character <= "Ń" and character != "\xad")
