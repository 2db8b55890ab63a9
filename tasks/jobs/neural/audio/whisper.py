"""Let Whisper hear windows of up to 30 seconds, and give the tokens of what was said."""

import zlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import transformers

from shardmill.tasks.jobs.neural.audio.decoding import RATE, Samples
from shardmill.tasks.jobs.neural.audio.listeners import Listener, OnCTranslate2, OnTransformers
from shardmill.tasks.jobs.neural.models.converted import ConvertedModel
from shardmill.tasks.jobs.neural.models.model import Model

# Whisper's makers chose these three: when a window has no speech, and when a text is a loop.
_NO_SPEECH, _LEAST_LOG_CHANCE, _MOST_COMPRESSION = 0.6, -1.0, 2.4
#: A window whose peak lies outside this range is scaled into it.
_LEAST_PEAK, _MOST_PEAK = 0.1, 1.0


class Window(NamedTuple):
    samples: Samples
    #: The token of its language, once that is known.
    language: int | None
    #: False bans every repeat of four tokens, which ends a loop and can also spoil real speech.
    may_repeat: bool = True


class Heard(NamedTuple):
    #: Text and times.
    tokens: list[int]
    language: int | None
    #: Whisper thinks that nobody speaks, or is unsure of the words.
    is_doubtful: bool
    #: The text repeats itself, as it does when Whisper is caught in a loop.
    is_repetitive: bool


def detect_languages(model: Model, speeches: Sequence[Samples]) -> list[int]:
    """Return the token of the likeliest language for each piece of speech."""
    return _listener(model, speeches).likeliest_languages()


def hear(model: Model, windows: Sequence[Window]) -> list[Heard]:
    """Transcribe the windows. One without a language is heard in its likeliest."""
    settings, listener = model.generation_config, _listener(model, [w.samples for w in windows])
    languages = [window.language for window in windows]
    if getattr(settings, "is_multilingual", False) and None in languages:
        pairs = zip(languages, listener.likeliest_languages(), strict=True)
        languages = [known or likeliest for known, likeliest in pairs]
    prompts = [[settings.decoder_start_token_id] for _ in windows]
    for prompt, language in zip(prompts, languages, strict=True):
        if language is not None:
            prompt += [language, settings.task_to_id["transcribe"]]

    heard = []
    written = listener.write(prompts, [window.may_repeat for window in windows])
    for (tokens, log_chance, no_speech), language in zip(written, languages, strict=True):
        text = model.reader.text_of([t for t in tokens if t < settings.eos_token_id]).encode()
        is_doubtful = no_speech > _NO_SPEECH or log_chance < _LEAST_LOG_CHANCE
        is_repetitive = len(text) > _MOST_COMPRESSION * len(zlib.compress(text))
        heard.append(Heard(tokens, language, is_doubtful, is_repetitive))
    return heard


def _listener(model: Model, sounds: Sequence[Samples]) -> Listener:
    leveled = [_leveled(samples) for samples in sounds]
    extracted = _extractor(model.files.folder)(leveled, sampling_rate=RATE, return_tensors="np")
    if isinstance(model, ConvertedModel):
        return OnCTranslate2(model, extracted.input_features)
    return OnTransformers(model, extracted.input_features)


def _leveled(samples: Samples) -> Samples:
    """Bring very quiet or overloud sound to a level like those that Whisper was trained on."""
    peak = float(np.abs(samples).max())
    if not peak:
        return samples
    return samples * np.float32(np.clip(peak, _LEAST_PEAK, _MOST_PEAK) / peak)


@lru_cache(maxsize=4)
def _extractor(folder: Path) -> Any:
    return transformers.WhisperFeatureExtractor.from_pretrained(folder)
