"""The task that a model must have been trained for."""

from typing import Any, NamedTuple


class Head(NamedTuple):
    """What a model must have been trained for."""

    #: The class of transformers that loads such a model.
    auto_class: str
    #: How its architecture's name ends.
    endings: tuple[str, ...]
    description: str

    def fits(self, config: dict[str, Any]) -> bool:
        named = config.get("architectures") or []
        return not named or any(name.endswith(self.endings) for name in named)


LANGUAGE_MODEL = Head(
    "AutoModelForCausalLM",
    ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration"),
    "a language model",
)

SEQUENCE_TO_SEQUENCE = Head(
    "AutoModelForSeq2SeqLM",
    ("ForConditionalGeneration", "MTModel", "EncoderDecoderModel", "T5WithLMHeadModel"),
    "a sequence-to-sequence model",
)
