"""Let Whisper hear windows of up to 30 seconds, and give the tokens of what was said."""

import zlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

from shardmill.tasks.neural.model import Model, overflow
from shardmill.tasks.neural.recording import MOST_TOKENS, RATE, SILENCE, Samples
from shardmill.tasks.pulse import pulse

# Whisper's makers chose these three: when a window has no speech, and when a text is a loop.
_NO_SPEECH, _LEAST_LOG_CHANCE, _MOST_COMPRESSION = 0.6, -1.0, 2.4


class Window(NamedTuple):
    samples: Samples
    #: The token of its language, once that is known.
    language: int | None


class Heard(NamedTuple):
    #: Text and times. None at all, where nobody spoke.
    tokens: list[int]
    language: int | None


def hear(model: Model, windows: Sequence[Window], *, may_repeat: bool = True) -> list[Heard]:
    settings, network = model.network.generation_config, model.network
    samples = [np.r_[window.samples, np.float32(0)] for window in windows]  # Never empty.
    features = _extractor(model.files.folder)(samples, sampling_rate=RATE, return_tensors="pt")
    sound = network.get_encoder()(features.input_features.to(network.device, network.dtype))[0]

    # What follows the first token tells the language, and whether anyone speaks.
    prompts = [[settings.decoder_start_token_id] for _ in windows]
    first = network(encoder_outputs=(sound,), decoder_input_ids=model.tensor(prompts))
    chances = first.logits[:, 0].float().softmax(1).cpu()
    languages = [window.language for window in windows]
    if getattr(settings, "is_multilingual", False):
        known = list(settings.lang_to_id.values())
        likeliest = chances[:, known].argmax(1).tolist()
        languages = [given or known[n] for given, n in zip(languages, likeliest, strict=True)]
        for prompt, language in zip(prompts, languages, strict=True):
            prompt += [language, settings.task_to_id["transcribe"]]

    heard = []
    for row, (tokens, log_chance) in enumerate(_decode(model, sound, prompts, may_repeat)):
        window, no_speech = windows[row], chances[row, settings.no_timestamps_token_id - 1]
        is_silent = np.abs(samples[row]).max() < SILENCE
        text = model.reader.text_of([t for t in tokens if t < settings.eos_token_id]).encode()
        if is_silent or (no_speech > _NO_SPEECH and log_chance < _LEAST_LOG_CHANCE):
            heard.append(Heard([], window.language))
        elif may_repeat and len(text) > _MOST_COMPRESSION * len(zlib.compress(text)):
            heard += hear(model, [window], may_repeat=False)
        else:
            heard.append(Heard(tokens, languages[row]))
    return heard


def _decode(
    model: Model, sound: torch.Tensor, prompts: list[list[int]], may_repeat: bool
) -> list[tuple[list[int], float]]:
    """Each window's tokens, and their mean log chance. A finished one leaves the batch."""
    settings, device = model.network.generation_config, model.network.device
    rules = [
        transformers.SuppressTokensLogitsProcessor(settings.suppress_tokens or [], device),
        transformers.WhisperTimeStampLogitsProcessor(settings, len(prompts[0])),
        *([] if may_repeat else [transformers.NoRepeatNGramLogitsProcessor(4)]),
    ]
    written: list[list[int]] = [[] for _ in prompts]
    totals, rows = [0.0] * len(prompts), list(range(len(prompts)))
    so_far = new = model.tensor(prompts)
    cache = None
    for _ in range(MOST_TOKENS):
        pulse(0)
        output = model.network(
            encoder_outputs=(sound,), decoder_input_ids=new, cache=cache, use_cache=True
        )
        scores, cache = output.logits[:, -1].float(), output.cache
        if scores.isnan().any():
            raise overflow()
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
