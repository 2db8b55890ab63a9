"""Whisper's two runtimes. Each decodes greedily, under Whisper's rules for times."""

from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import ctranslate2
import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from shardmill.tasks.api import checkpoint
from shardmill.tasks.jobs.neural.audio.segments import MOST_TOKENS
from shardmill.tasks.jobs.neural.models.converted import ConvertedModel
from shardmill.tasks.jobs.neural.models.model import Model, overflow

_BANNED_REPEAT = 4  # Tokens.


class Written(NamedTuple):
    """What a runtime gives for one window."""

    tokens: list[int]
    #: The tokens' mean log chance, and the chance that nobody speaks.
    log_chance: float
    no_speech: float


class Listener(Protocol):
    """Whisper on one runtime, with a batch of windows that it has encoded."""

    def likeliest_languages(self) -> list[int]: ...

    def write(self, prompts: list[list[int]], may_repeat: list[bool]) -> list[Written]: ...


class OnCTranslate2:
    def __init__(self, model: ConvertedModel, features: NDArray[np.float32]) -> None:
        """On a CPU each window goes to a replica by itself, so that none waits for a longer one."""
        self._model, self._size = model, 1 if model.device.kind == "cpu" else len(features)
        self._groups = [
            np.ascontiguousarray(features[start : start + self._size])
            for start in range(0, len(features), self._size)
        ]
        self._sounds: dict[int, Any] = {}

    def likeliest_languages(self) -> list[int]:
        def detect(group: int) -> list[str]:
            return [
                ranked[0][0] for ranked in self._model.network.detect_language(self._sound(group))
            ]

        found = self._model.side_by_side([partial(detect, n) for n in range(len(self._groups))])
        return [self._model.generation_config.lang_to_id[name] for own in found for name in own]

    def write(self, prompts: list[list[int]], may_repeat: list[bool]) -> list[Written]:
        def write(group: int) -> list[Written]:
            rows = slice(group * self._size, (group + 1) * self._size)
            ways = {way: self._generate(group, prompts[rows], way) for way in set(may_repeat[rows])}
            return [ways[way][row] for row, way in enumerate(may_repeat[rows])]

        found = self._model.side_by_side([partial(write, n) for n in range(len(self._groups))])
        return [written for own in found for written in own]

    def _generate(self, group: int, prompts: list[list[int]], may_repeat: bool) -> list[Written]:
        settings = self._model.generation_config
        results = self._model.network.generate(
            self._sound(group),
            prompts,
            beam_size=1,
            length_penalty=0,  # So that a score is the sum of the log chances.
            no_repeat_ngram_size=0 if may_repeat else _BANNED_REPEAT,
            max_length=2 * MOST_TOKENS,  # It writes at most half of this.
            max_initial_timestamp_index=getattr(settings, "max_initial_timestamp_index", None)
            or 1500,
            suppress_blank=False,
            suppress_tokens=list(settings.suppress_tokens or []),
            return_scores=True,
            return_no_speech_prob=True,
        )
        return [
            Written(
                each.sequences_ids[0],
                each.scores[0] / (len(each.sequences_ids[0]) + 1),
                each.no_speech_prob,
            )
            for each in results
        ]

    def _sound(self, group: int) -> Any:
        if group not in self._sounds:
            features = ctranslate2.StorageView.from_array(self._groups[group])
            self._sounds[group] = self._model.network.encode(features)
        return self._sounds[group]


class OnTransformers:
    def __init__(self, model: Model, features: NDArray[np.float32]) -> None:
        self._model, network = model, model.network
        self._sound = network.get_encoder()(
            torch.from_numpy(features).to(network.device, network.dtype)
        )[0]

    def likeliest_languages(self) -> list[int]:
        known = list(self._model.generation_config.lang_to_id.values())
        return [known[place] for place in self._first_chances[:, known].argmax(1).tolist()]

    def write(self, prompts: list[list[int]], may_repeat: list[bool]) -> list[Written]:
        no_speech = self._first_chances[:, self._model.generation_config.no_timestamps_token_id - 1]
        decoded = _decode(self._model, self._sound, prompts, may_repeat)
        return [
            Written(*own, chance) for own, chance in zip(decoded, no_speech.tolist(), strict=True)
        ]

    @cached_property
    def _first_chances(self) -> torch.Tensor:
        """The chances of the first token, which tells the language, or that nobody speaks."""
        model = self._model
        prompts = model.tensor(
            [[model.generation_config.decoder_start_token_id]] * len(self._sound)
        )
        first = model.network(encoder_outputs=(self._sound,), decoder_input_ids=prompts)
        chances: torch.Tensor = first.logits[:, 0].float().softmax(1).cpu()
        return chances


def _decode(
    model: Model, sound: torch.Tensor, prompts: list[list[int]], may_repeat: list[bool]
) -> list[tuple[list[int], float]]:
    """Return each window's tokens, and their mean log chance. A finished one leaves the batch."""
    settings, device = model.generation_config, model.network.device
    rules = [
        transformers.SuppressTokensLogitsProcessor(settings.suppress_tokens or [], device),
        transformers.WhisperTimeStampLogitsProcessor(settings, len(prompts[0])),
    ]
    ban_repeats = transformers.NoRepeatNGramLogitsProcessor(_BANNED_REPEAT)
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
