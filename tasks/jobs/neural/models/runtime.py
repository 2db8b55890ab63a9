"""Choose what runs a model, and in which precision. Planning does this, so it needs no torch."""

import ctypes
from typing import NamedTuple

from shardmill.tasks.api import Device, Settings, UsageError
from shardmill.tasks.jobs.neural.models.architectures import WITH_PLAIN_LINEARS

TRANSFORMERS, CTRANSLATE2 = "transformers", "ctranslate2"

#: The encoders whose gold scores hold in int8. Any other runs in it only when it is asked to.
_SCORED_IN_INT8 = {
    "deepset/roberta-base-squad2",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "dslim/bert-base-NER",
}


class Runtime(NamedTuple):
    name: str
    precision: str


def choose_runtime(
    model: str,
    model_type: str,
    asked: str | None,
    device: Device,
    *,
    converts: bool,
    likes_int8: bool,
) -> Runtime:
    """Return the fastest runtime that has the precision which was `asked` for, if one was.

    `converts` says that the job and the model can run on CTranslate2, and `likes_int8` that the
    job's gold score allows 8 bits as its default there.
    """
    asked = asked or Settings.load().precision
    usual = "bfloat16" if device.has_bfloat16 else "float32"
    if converts and device.kind == "cpu" and asked in (None, "float32", "int8"):
        return Runtime(CTRANSLATE2, asked or ("int8" if likes_int8 else "float32"))
    if converts and device.kind == "cuda" and _has_cublas_12():
        return Runtime(CTRANSLATE2, asked or usual)
    if model in _SCORED_IN_INT8 and device.has_int8 and not device.has_amx:
        usual = "int8"
    if asked == "int8" and not (device.kind == "cpu" and model_type in WITH_PLAIN_LINEARS):
        raise UsageError(
            f"There is no int8 for a {model_type} model on {device.name}. "
            "Choose another --precision."
        )
    return Runtime(TRANSFORMERS, asked or usual)


def emulation_notice(runtime: Runtime, device: Device) -> str | None:
    """Return what to tell the user if a device has no instructions for a precision."""
    lacks_it = {
        "bfloat16": not device.has_bfloat16,
        "float16": device.kind == "cpu",
        "int8": runtime.name == TRANSFORMERS and not device.has_int8,
    }
    if lacks_it.get(runtime.precision):
        return f"has to emulate {runtime.precision}. --precision float32 is faster there."
    return None


def _has_cublas_12() -> bool:
    """Return whether CTranslate2 will find its CUDA library. torch may bring another version."""
    try:
        ctypes.CDLL("libcublas.so.12")
    except OSError:
        return False
    return True
