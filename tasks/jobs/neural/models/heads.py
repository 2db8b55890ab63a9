"""The task that a model must have been trained for."""

from typing import NamedTuple


class Head(NamedTuple):
    """What a model must have been trained for."""

    #: The class of transformers that loads such a model.
    auto_class: str
    #: How its architecture's name ends.
    endings: tuple[str, ...]
    description: str


SEQUENCE_TO_SEQUENCE = Head(
    "AutoModelForSeq2SeqLM",
    ("ForConditionalGeneration", "MTModel", "EncoderDecoderModel", "T5WithLMHeadModel"),
    "a sequence-to-sequence model",
)
