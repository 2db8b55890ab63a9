"""How many tokens a second one process can feed to a model that takes no time.

That is from JSON lines to JSON lines, in batches of a GPU's size. The stand-in for ner finds an
entity in about one token of 16. GOLD is as for neural_quality.py, and SPEECHES as for annotate.py.
"""

import json
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import click
import torch
from gold_files import read_jsonl, sentences_in

from shardmill.broker.rpc.requests import RunRequest
from shardmill.client import Classify, Ner, RecordSpec
from shardmill.tasks.api import Device
from shardmill.tasks.rpc.run import batcher_of
from shardmill.workers.capacity import settle_collector


class Instant:
    """Stands in for the networks' forward passes, and counts the tokens that they get."""

    tokens = 0

    def __call__(self, network: Any, input_ids: torch.Tensor, **options: Any) -> dict[str, Any]:
        self.tokens += sum(options["lengths"])
        if "Sequence" in type(network).__name__:
            return {"logits": torch.zeros(len(input_ids), network.config.num_labels)}
        labels = torch.zeros(*input_ids.shape, network.config.num_labels)
        labels[..., 1] = input_ids % 16 == 3
        return {"logits": labels}


@click.command(help=__doc__)
@click.argument("gold", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("speeches", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(gold: Path, speeches: Path) -> None:
    news = [each["text"] for each in read_jsonl(gold / "ntrex-en-de.jsonl")]
    corpora = {
        "sentences": (sentences_in(gold / "en_ewt-ud-dev.conllu") + news) * 10,
        "abstracts": [each["text"] for each in read_jsonl(gold / "scitldr.jsonl")] * 10,
        "speeches": [
            each["text"] for file in sorted(speeches.iterdir()) for each in read_jsonl(file)
        ],
    }
    print("| Job | " + " | ".join(corpora) + " |\n" + "| --- " * 4 + "|")
    for spec in (Classify(), Ner(engine="transformers")):
        _feed(spec, ["Load the model."])
        settle_collector()  # As a worker does.
        rates = [_feed(spec, texts) for texts in corpora.values()]
        print(f"| {spec.job} | " + " | ".join(f"{rate:,.0f}" for rate in rates) + " |")


def _feed(spec: RecordSpec[Any], texts: list[str]) -> float:
    lines = "".join(json.dumps({"id": n, "text": text}) + "\n" for n, text in enumerate(texts))
    parameters = spec.parameters | {"input_format": "jsonl"}
    request, instant = (
        RunRequest(job=spec.job, parameters=parameters, content=lines.encode()),
        Instant(),
    )
    batcher_of(request).function(lambda text: None)
    with (
        patch(
            "transformers.PreTrainedModel.__call__", lambda *a, **options: instant(*a, **options)
        ),
        patch.object(Device, "batch_tokens", 32768),
    ):
        started = time.perf_counter()
        [(_, reply)] = batcher_of(request).replies([request], print)
        seconds = time.perf_counter() - started
    if isinstance(reply, Exception) or reply.failures:
        raise SystemExit(f"It failed: {reply!s:.300}")
    return instant.tokens / seconds


if __name__ == "__main__":
    main()
