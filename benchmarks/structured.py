"""Extract JSON from sentences under a schema, and time the same number of tokens without it.

Both sides run in this process, with the model loaded, through the code that a worker runs.
"""

import os
import time
from collections import Counter
from datetime import datetime
from pathlib import Path
from statistics import median
from typing import Literal

import click
import torch
import transformers
from gold_files import sentences_in
from llguidance import LLMatcher
from pydantic import BaseModel, Field

from shardmill.tasks.jobs.neural.engines.in_worker import generate
from shardmill.tasks.jobs.neural.generation.grammars import grammar_of
from shardmill.tasks.jobs.neural.generation.guide import Guide
from shardmill.tasks.jobs.neural.generation.prompts import Prompter
from shardmill.tasks.jobs.neural.generation.sampler import Sampler
from shardmill.tasks.jobs.neural.generation.sequence import Sequence
from shardmill.tasks.jobs.neural.llm.constraints import JsonSchema
from shardmill.tasks.jobs.neural.llm.requests import Request
from shardmill.tasks.jobs.neural.models.model import Model
from shardmill.tasks.jobs.neural.models.resolve import find_model
from shardmill.workers.devices import find_devices

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TASK = "Give the topic, the names and the tone of this sentence as JSON: "
_MAX_NEW_TOKENS = 96


class Extraction(BaseModel):
    topic: str
    names: list[str] = Field(max_length=3)
    tone: Literal["positive", "neutral", "negative"]


@click.command(help=__doc__)
@click.argument("conllu", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--sentences", default=200, show_default=True)
@click.option("--runs", default=2, show_default=True)
def main(conllu: Path, sentences: int, runs: int) -> None:
    texts = sentences_in(conllu)[:sentences]
    model = _load()
    prompter = Prompter(model.reader, datetime.now())
    prompts = [prompter.tokens(Request(prompt=_TASK + text, max_new_tokens=1)) for text in texts]
    constraint = JsonSchema(Extraction.model_json_schema())
    matcher = LLMatcher(model.vocabulary, grammar_of(constraint))
    guided, endless = Sampler(model.ends), Sampler(set())

    with_schema, without = [], []
    for _ in range(runs):
        sequences = [
            Sequence(prompt, _MAX_NEW_TOKENS, guide=Guide("--schema", matcher))
            for prompt in prompts
        ]
        with_schema.append(_tokens_a_second(model, sequences, guided))
        as_long = [Sequence(each.prompt, len(each.tokens)) for each in sequences]
        without.append(_tokens_a_second(model, as_long, endless))
        click.echo(f"{with_schema[-1]:.1f} tokens a second, and {without[-1]:.1f} without.")
    click.echo(f"The schema costs {1 - median(with_schema) / median(without):.1%}.")

    outcomes = Counter[str]()
    for sequence in sequences:
        try:
            text = model.reader.text_of(sequence.tokens)
            Extraction.model_validate(constraint.checked_output(text, str(sequence.end)))
            outcomes["It fits."] += 1
        except ValueError as error:
            outcomes[str(error).partition(" It is: ")[0]] += 1
    for outcome, count in outcomes.most_common():
        click.echo(f"{count}: {outcome}")


def _load() -> Model:
    device = find_devices(None, None)[0]
    os.environ.update(device.environment())
    torch.set_num_threads(device.threads)
    network = transformers.AutoModelForCausalLM.from_pretrained(_MODEL, dtype=torch.float32)
    model = Model(network.to(device.kind).eval(), find_model(_MODEL, None), device)
    model.speed_up("float32")
    return model


def _tokens_a_second(model: Model, sequences: list[Sequence], sampler: Sampler) -> float:
    started = time.perf_counter()
    with torch.inference_mode():
        generate(model, sequences, sampler)
    return sum(len(sequence.tokens) for sequence in sequences) / (time.perf_counter() - started)


if __name__ == "__main__":
    main()
