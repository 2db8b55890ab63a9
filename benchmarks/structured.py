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
from pydantic import BaseModel, Field

from shardmill.client import Generate
from shardmill.tasks.api import or_failure
from shardmill.tasks.jobs.neural.generation import generate
from shardmill.tasks.jobs.neural.generation.constraints import JsonSchema
from shardmill.tasks.jobs.neural.generation.guide import Guide
from shardmill.tasks.jobs.neural.generation.prompts import Prompter
from shardmill.tasks.jobs.neural.generation.sampler import Sampler
from shardmill.tasks.jobs.neural.generation.sequence import Sequence
from shardmill.tasks.jobs.neural.models.model import Model
from shardmill.tasks.jobs.neural.models.resolve import find_model
from shardmill.tasks.jobs.neural.models.speedups import speed_up_small_batches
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
    lines = conllu.read_text("utf-8").splitlines()
    texts = [line.partition(" = ")[2] for line in lines if line.startswith("# text =")][:sentences]
    model, spec = _load(), Generate()
    prompter = Prompter(spec, model.reader, datetime.now())
    prompts = [prompter.tokens(_TASK + text) for text in texts]
    constraint = JsonSchema(Extraction.model_json_schema())
    guided = Sampler(spec, model.ends, model.reader, Guide(constraint, model))
    endless = Sampler(spec, set(), model.reader)

    with_schema, without = [], []
    for _ in range(runs):
        sequences = [Sequence(prompt, _MAX_NEW_TOKENS) for prompt in prompts]
        with_schema.append(_tokens_a_second(model, sequences, guided))
        as_long = [Sequence(each.prompt, len(each.tokens)) for each in sequences]
        without.append(_tokens_a_second(model, as_long, endless))
        click.echo(f"{with_schema[-1]:.1f} tokens a second, and {without[-1]:.1f} without.")
    click.echo(f"The schema costs {1 - median(with_schema) / median(without):.1%}.")

    outcomes = Counter[str]()
    for row in map(guided.row, sequences):
        checked = or_failure(constraint.with_output, row) if isinstance(row, dict) else row
        if isinstance(checked, Exception):
            outcomes[str(checked).partition(" It is: ")[0]] += 1
        else:
            Extraction.model_validate(checked["output"])
            outcomes["It fits."] += 1
    for outcome, count in outcomes.most_common():
        click.echo(f"{count}: {outcome}")


def _load() -> Model:
    device = find_devices(None, None)[0]
    os.environ.update(device.environment())
    torch.set_num_threads(device.threads)
    network = transformers.AutoModelForCausalLM.from_pretrained(_MODEL, dtype=torch.float32)
    speed_up_small_batches(network.to(device.kind).eval())
    return Model(network, find_model(_MODEL, None), device)


def _tokens_a_second(model: Model, sequences: list[Sequence], sampler: Sampler) -> float:
    started = time.perf_counter()
    with torch.inference_mode():
        generate(model, sequences, sampler)
    return sum(len(sequence.tokens) for sequence in sequences) / (time.perf_counter() - started)


if __name__ == "__main__":
    main()
