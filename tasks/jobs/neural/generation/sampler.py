"""Choose each sequence's next token, by its own parameters, and tell when it has ended."""

from collections import Counter
from collections.abc import Set
from functools import lru_cache

import torch
from msgspec.structs import replace
from transformers import TopKLogitsWarper, TopPLogitsWarper

from shardmill.tasks.jobs.neural.generation.detokenizer import Detokenizer
from shardmill.tasks.jobs.neural.generation.guide import masked
from shardmill.tasks.jobs.neural.generation.sequence import Sequence
from shardmill.tasks.jobs.neural.llm.requests import Sampling
from shardmill.tasks.jobs.neural.models.model import overflow


class Sampler:
    def __init__(self, ends: Set[int], detokenizer: Detokenizer | None = None) -> None:
        """`ends` are the model's end tokens. Only stop texts need the `detokenizer`."""
        self._ends, self._detokenizer = ends, detokenizer

    def advance(self, sequences: list[Sequence], logits: torch.Tensor) -> list[int]:
        """Give each sequence its next token, and return those."""
        logits = logits.float()
        scores = masked([sequence.guide for sequence in sequences], logits)
        best, chosen = _adjusted(sequences, scores).max(1)
        tokens: list[int] = chosen.tolist()
        _note_logprobs(sequences, logits, chosen)
        are_sound = best.isfinite().tolist()
        for sequence, token, is_sound in zip(sequences, tokens, are_sound, strict=True):
            if is_sound:
                self._append(sequence, token)
            else:
                sequence.end = overflow()
        return tokens

    def _append(self, sequence: Sequence, token: int) -> None:
        if token in self._ends:
            sequence.end, sequence.has_end_token = "stop", True
        else:
            sequence.tokens.append(token)
            if sequence.stop and self._detokenizer and self._detokenizer.has_stop(sequence):
                sequence.end = "stop"
            elif len(sequence.tokens) == sequence.max_new_tokens:
                sequence.end = "length"
        if sequence.guide:
            sequence.end = sequence.guide.advance(token) or sequence.end


def _adjusted(sequences: list[Sequence], scores: torch.Tensor) -> torch.Tensor:
    """Return scores whose best is each sequence's next token. Like parameters go together."""
    groups: dict[Sampling, list[int]] = {}
    for row, sequence in enumerate(sequences):
        groups.setdefault(_but_for_temperature(sequence.sampling), []).append(row)
    if len(groups) == 1:
        return _adjusted_alike(sequences, scores)
    adjusted = torch.empty_like(scores)
    for rows in groups.values():
        adjusted[rows] = _adjusted_alike([sequences[row] for row in rows], scores[rows])
    return adjusted


@lru_cache(maxsize=1024)
def _but_for_temperature(sampling: Sampling) -> Sampling:
    return replace(sampling, temperature=bool(sampling.temperature))


def _adjusted_alike(sequences: list[Sequence], scores: torch.Tensor) -> torch.Tensor:
    sampling = sequences[0].sampling
    if sampling.repetition_penalty != 1:
        scores = _penalized(sequences, scores, sampling.repetition_penalty)
    if sampling.frequency_penalty or sampling.presence_penalty or sampling.logit_bias:
        scores = _biased(sequences, scores, sampling)
    return _with_noise(sequences, scores, sampling) if sampling.temperature else scores


def _penalized(sequences: list[Sequence], scores: torch.Tensor, penalty: float) -> torch.Tensor:
    seen = [list({*sequence.prompt, *sequence.tokens}) for sequence in sequences]
    width = max(map(len, seen))
    places = torch.tensor(
        [own + own[:1] * (width - len(own)) for own in seen], device=scores.device
    )
    before = scores.gather(1, places)
    return scores.scatter(1, places, torch.where(before < 0, before * penalty, before / penalty))


def _biased(sequences: list[Sequence], scores: torch.Tensor, sampling: Sampling) -> torch.Tensor:
    """Apply OpenAI's penalties, which count only the completion's tokens, and its logit bias."""
    changes = []
    for row, sequence in enumerate(sequences):
        changes += [(row, token, bias) for token, bias in sampling.logit_bias]
        for token, count in Counter(sequence.tokens).items():
            changes.append(
                (row, token, -count * sampling.frequency_penalty - sampling.presence_penalty)
            )
    if not changes:
        return scores
    rows, tokens, amounts = (
        torch.tensor(each, device=scores.device) for each in zip(*changes, strict=True)
    )
    return scores.index_put((rows, tokens), amounts.to(scores.dtype), accumulate=True)


def _with_noise(
    sequences: list[Sequence], scores: torch.Tensor, sampling: Sampling
) -> torch.Tensor:
    """Return the scores with Gumbel noise, under which the best score is a fair draw.

    A draw from summed probabilities would be cheaper. But rounding, which differs from batch to
    batch, shifts all those sums, and would change far more draws.
    """
    temperatures = [[max(sequence.sampling.temperature, 1e-6)] for sequence in sequences]
    scores = (scores - scores.amax(1, keepdim=True)) / scores.new_tensor(temperatures)
    if sampling.top_k:
        scores = TopKLogitsWarper(sampling.top_k)(None, scores)
    if sampling.top_p < 1:
        scores = TopPLogitsWarper(sampling.top_p)(None, scores)
    noise = torch.empty_like(scores)
    for sequence, row in zip(sequences, noise, strict=True):
        sequence.noise = sequence.noise or torch.Generator(scores.device).manual_seed(sequence.seed)
        row.uniform_(generator=sequence.noise)
    return scores - noise.clamp_(1e-10, 1 - 1e-7).log_().neg_().log_()


def _note_logprobs(sequences: list[Sequence], logits: torch.Tensor, chosen: torch.Tensor) -> None:
    """Note the model's own log probabilities, before any constraint, penalty or temperature."""
    wanted = {
        row: each.top_logprobs
        for row, each in enumerate(sequences)
        if each.top_logprobs is not None
    }
    if not wanted:
        return
    logprobs = logits[list(wanted)].log_softmax(1)
    likeliest = logprobs.topk(max(wanted.values())).indices
    tokens = torch.cat([chosen[list(wanted), None], likeliest], 1)
    found = zip(tokens.tolist(), logprobs.gather(1, tokens).tolist(), strict=True)
    for (row, count), (own, values) in zip(wanted.items(), found, strict=True):
        sequences[row].logprobs.append(list(zip(own, values, strict=True))[: count + 1])
