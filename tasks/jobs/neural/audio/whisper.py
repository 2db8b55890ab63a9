"""Let Whisper hear windows of up to 30 seconds, and give the tokens of what was said."""

import zlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

from shardmill.tasks.api import checkpoint
from shardmill.tasks.jobs.neural.audio.decoding import RATE, Samples
from shardmill.tasks.jobs.neural.audio.segments import MOST_TOKENS
from shardmill.tasks.jobs.neural.models.model import Model, overflow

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


def detect_languages(model: Model, speeches: Sequence[Samples]) -> list[int | None]:
    """Return the token of the likeliest language for each piece of speech."""
    return _likeliest_languages(model, _first_chances(model, _encode(model, speeches)))


def hear(model: Model, windows: Sequence[Window]) -> list[Heard]:
    """Transcribe the windows. One without a language is heard in its likeliest."""
    settings = model.network.generation_config
    sound = _encode(model, [window.samples for window in windows])
    chances = _first_chances(model, sound)
    likeliest = _likeliest_languages(model, chances)
    languages = [window.language or own for window, own in zip(windows, likeliest, strict=True)]
    prompts = [[settings.decoder_start_token_id] for _ in windows]
    for prompt, language in zip(prompts, languages, strict=True):
        if language is not None:
            prompt += [language, settings.task_to_id["transcribe"]]

    heard = []
    may_repeat = [window.may_repeat for window in windows]
    for row, (tokens, log_chance) in enumerate(_decode(model, sound, prompts, may_repeat)):
        no_speech = float(chances[row, settings.no_timestamps_token_id - 1])
        text = model.reader.text_of([t for t in tokens if t < settings.eos_token_id]).encode()
        is_doubtful = no_speech > _NO_SPEECH or log_chance < _LEAST_LOG_CHANCE
        is_repetitive = len(text) > _MOST_COMPRESSION * len(zlib.compress(text))
        heard.append(Heard(tokens, languages[row], is_doubtful, is_repetitive))
    return heard


def _encode(model: Model, sounds: Sequence[Samples]) -> torch.Tensor:
    network, leveled = model.network, [_leveled(samples) for samples in sounds]
    features = _extractor(model.files.folder)(leveled, sampling_rate=RATE, return_tensors="pt")
    sound: torch.Tensor = network.get_encoder()(
        features.input_features.to(network.device, network.dtype)
    )[0]
    return sound


def _leveled(samples: Samples) -> Samples:
    """Bring very quiet or overloud sound to a level like those that Whisper was trained on."""
    peak = float(np.abs(samples).max())
    if not peak:
        return samples
    return samples * np.float32(np.clip(peak, _LEAST_PEAK, _MOST_PEAK) / peak)


def _first_chances(model: Model, sound: torch.Tensor) -> torch.Tensor:
    """Return the chances of the first token, which tells the language, or that nobody speaks."""
    prompts = [[model.network.generation_config.decoder_start_token_id] for _ in sound]
    first = model.network(encoder_outputs=(sound,), decoder_input_ids=model.tensor(prompts))
    chances: torch.Tensor = first.logits[:, 0].float().softmax(1).cpu()
    return chances


def _likeliest_languages(model: Model, chances: torch.Tensor) -> list[int | None]:
    settings = model.network.generation_config
    if not getattr(settings, "is_multilingual", False):
        return [None for _ in chances]
    known = list(settings.lang_to_id.values())
    return [known[place] for place in chances[:, known].argmax(1).tolist()]


def _decode(
    model: Model, sound: torch.Tensor, prompts: list[list[int]], may_repeat: list[bool]
) -> list[tuple[list[int], float]]:
    """Return each window's tokens, and their mean log chance. A finished one leaves the batch."""
    settings, device = model.network.generation_config, model.network.device
    rules = [
        transformers.SuppressTokensLogitsProcessor(settings.suppress_tokens or [], device),
        transformers.WhisperTimeStampLogitsProcessor(settings, len(prompts[0])),
    ]
    ban_repeats = transformers.NoRepeatNGramLogitsProcessor(4)
    written: list[list[int]] = [[] for _ in prompts]
    totals, rows = [0.0] * len(prompts), list(range(len(prompts)))
    so_far = new = model.tensor(prompts)
    cache = None
    for _ in range(MOST_TOKENS):
        checkpoint(0)
        output = model.network(
            encoder_outputs=(sound,), decoder_input_ids=new, cache=cache, use_cache=True
        )
        scores, cache = output.logits[:, -1].float(), output.cache
        if scores.isnan().any():
            raise overflow()
        if banned := [place for place, row in enumerate(rows) if not may_repeat[row]]:
            scores[banned] = ban_repeats(so_far[banned], scores[banned])
        for rule in rules:
            scores = rule(so_far, scores)
        log_chances, tokens = scores.log_softmax(1).max(1)
        going_on = []
        for place, (token, chance) in enumerate(
            zip(tokens.tolist(), log_chances.tolist(), strict=True)
        ):
            totals[rows[place]] += chance
            if token != settings.eos_token_id:
                written[rows[place]].append(token)
                going_on.append(place)
        if not going_on:
            break
        so_far = torch.cat([so_far, tokens[:, None]], 1)[going_on]
        new = so_far[:, -1:]
        if len(going_on) < len(rows):
            rows, sound = [rows[place] for place in going_on], sound[going_on]
            cache.batch_select_indices(model.tensor(going_on))
    return [(own, total / (len(own) + 1)) for own, total in zip(written, totals, strict=True)]


@lru_cache(maxsize=4)
def _extractor(folder: Path) -> Any:
    return transformers.WhisperFeatureExtractor.from_pretrained(folder)
