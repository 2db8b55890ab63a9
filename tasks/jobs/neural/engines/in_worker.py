"""The engine that runs a model with transformers, in the worker's own process."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from hashlib import blake2b

from llguidance import LLMatcher

from shardmill.tasks.api import UsageError, gist_of
from shardmill.tasks.jobs.neural.generation import scheduler, static_batching
from shardmill.tasks.jobs.neural.generation.detokenizer import Detokenizer
from shardmill.tasks.jobs.neural.generation.grammars import grammar_of
from shardmill.tasks.jobs.neural.generation.guide import Guide, Thinking
from shardmill.tasks.jobs.neural.generation.prompts import Prompter
from shardmill.tasks.jobs.neural.generation.sampler import Sampler
from shardmill.tasks.jobs.neural.generation.sequence import Sequence
from shardmill.tasks.jobs.neural.llm import reasoning
from shardmill.tasks.jobs.neural.llm.batch_input import LABELS
from shardmill.tasks.jobs.neural.llm.constraints import Constraint, json_schema_of
from shardmill.tasks.jobs.neural.llm.requests import (
    Choice,
    Completion,
    Request,
    Result,
    TooLong,
    check_model,
)
from shardmill.tasks.jobs.neural.llm.tools import schema_of_a_call, split_calls
from shardmill.tasks.jobs.neural.models.model import Model

_LONGEST_PROMPT = 4 << 20  # In characters. No model takes as many, and tokenizing them is costly.
_ANY_LENGTH = 1 << 20  # In tokens, for a model without positions.
_PROMPT_END = 8  # The tokens in which a chat template may begin or skip the thoughts.


def generate(
    model: Model,
    sequences: list[Sequence],
    sampler: Sampler,
    on_end: Callable[[Sequence], None] = lambda sequence: None,
) -> None:
    batching = scheduler if scheduler.can_run(model) else static_batching
    batching.generate(model, sequences, sampler, on_end)


@dataclass
class _Running:
    request: Request
    sequences: list[Sequence]


class InWorkerEngine:
    def __init__(self, model: Model, name: str, date: datetime) -> None:
        """`name` is the job's for the model. A chat template prints `date` as today's."""
        self._model, self._name = model, name
        self._prompter, self._detokenizer = Prompter(model.reader, date), Detokenizer(model.reader)
        self._matchers: dict[str, LLMatcher] = {}
        self._submitted: dict[bytes, Request] = {}

    @property
    def has_room(self) -> bool:
        return not self._submitted

    def submit(self, requests: Mapping[bytes, Request]) -> None:
        self._submitted |= requests

    def work(self, done: Callable[[bytes, Result], None]) -> None:
        """Complete all that was submitted."""
        requests, self._submitted = self._submitted, {}
        running: dict[bytes, _Running] = {}
        for key, request in requests.items():
            try:
                running[key] = _Running(request, self._sequences_of(request))
            except ValueError as error:
                done(key, error)
        keys = {sequence: key for key, each in running.items() for sequence in each.sequences}

        def on_end(sequence: Sequence) -> None:
            key = keys[sequence]
            if key in running and all(each.end for each in running[key].sequences):
                done(key, self._result_of(running.pop(key)))

        generate(self._model, list(keys), Sampler(self._model.ends, self._detokenizer), on_end)

    def _sequences_of(self, request: Request) -> list[Sequence]:
        self._check(request)
        model, is_decoder = self._model, not self._model.config.is_encoder_decoder
        limit = (model.positions or _ANY_LENGTH) if is_decoder else model.window
        longest = limit - 1 if is_decoder else limit  # A decoder needs room for one new token.
        if (size := len(str(request.prompt))) > _LONGEST_PROMPT:
            raise TooLong(
                f"Its prompt has {size:,} characters, and the limit is {longest:,} tokens."
            )
        if not (prompt := self._prompter.tokens(request)):
            raise ValueError("Its prompt is empty.")
        if len(prompt) > longest:
            raise TooLong(
                f"Its prompt has {len(prompt):,} tokens, and the model's limit is {longest:,}."
            )
        return [
            Sequence(
                prompt,
                max_new_tokens=min(
                    request.max_new_tokens, limit - (len(prompt) if is_decoder else 1)
                ),
                seed=_seed_of(request, prompt, request.first_sample + sample),
                sampling=request.sampling,
                stop=request.stop,
                guide=self._guide_of(request, prompt),
                top_logprobs=request.top_logprobs,
                continues=is_decoder and self._prompter.continues(request),
            )
            for sample in range(request.n)
        ]

    def _check(self, request: Request) -> None:
        check_model(request, self._name)
        if others := request.for_server.keys() - LABELS:
            raise ValueError(
                f'Its parameter "{min(others)}" needs a server, such as an --endpoint.'
            )
        size = self._model.config.get_text_config().vocab_size
        if any(token >= size for token, _ in request.sampling.logit_bias):
            raise ValueError(f"Its logit_bias names a token past the model's {size:,}.")

    def _guide_of(self, request: Request, prompt: list[int]) -> Guide | None:
        constraint = request.constraint
        if request.tool_choice and request.tool_choice != "none":
            schema = schema_of_a_call(request.tools or [], request.tool_choice)
            try:
                constraint = json_schema_of(json.dumps(schema), "its tools")
            except UsageError as error:
                raise ValueError(str(error)) from None
        if constraint is None:
            return None
        thinking = None
        if self._thought_tokens and not self._prompter.continues(request):
            ending = self._ending_of(prompt)
            if not ending.endswith(reasoning.END):
                thinking = Thinking(*self._thought_tokens, ending.endswith(reasoning.START))
        return Guide(constraint.option, self._matcher_of(constraint), thinking)

    def _matcher_of(self, constraint: Constraint) -> LLMatcher:
        if constraint.digest not in self._matchers:
            try:
                vocabulary = self._model.vocabulary
            except ValueError as error:
                raise UsageError(
                    f"{constraint.option} does not work with the tokenizer of {self._name} "
                    f"({gist_of(error)}). Choose another model."
                ) from None
            self._matchers[constraint.digest] = LLMatcher(
                vocabulary, grammar_of(constraint), log_level=0
            )
        return self._matchers[constraint.digest]

    @cached_property
    def _thought_tokens(self) -> tuple[int, int] | None:
        added = self._model.reader.tokenizer.get_added_vocab()
        start, end = added.get(reasoning.START), added.get(reasoning.END)
        return None if start is None or end is None else (start, end)

    def _ending_of(self, prompt: list[int]) -> str:
        return str(self._model.reader.tokenizer.decode(prompt[-_PROMPT_END:])).rstrip()

    def _result_of(self, running: _Running) -> Result:
        sequences = running.sequences
        if errors := [each.end for each in sequences if isinstance(each.end, Exception)]:
            return ValueError(str(errors[0]))
        return Completion(
            choices=[self._choice_of(running.request, each) for each in sequences],
            model=self._name,
            prompt_tokens=len(sequences[0].prompt),
            completion_tokens=sum(len(each.tokens) + each.has_end_token for each in sequences),
        )

    def _choice_of(self, request: Request, sequence: Sequence) -> Choice:
        choice = Choice(self._detokenizer.text_of(sequence), str(sequence.end))
        if self._prompter.is_chat(request):
            is_open = self._ending_of(sequence.prompt).endswith(reasoning.START)
            choice.reasoning, choice.text = reasoning.split_thoughts(choice.text, is_open=is_open)
        may_call = request.tool_choice != "none" and (request.tool_choice or not request.constraint)
        if request.tools and may_call and sequence.end == "stop":
            choice.text, choice.tool_calls = split_calls(choice.text, request.tools)
            choice.finish_reason = "tool_calls" if choice.tool_calls else "stop"
        if request.top_logprobs is not None:
            choice.logprobs = self._detokenizer.logprobs_of(sequence)
        return choice


def _seed_of(request: Request, prompt: list[int], sample: int) -> int:
    identity = [request.seed.number, request.seed.record, prompt, *([sample] if sample else [])]
    return int.from_bytes(blake2b(json.dumps(identity).encode(), digest_size=7).digest())
