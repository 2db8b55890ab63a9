"""Time the jobs on encoders against ONNX Runtime in float32, and sentence-transformers.

A peer only tokenizes and runs the model, on batches that are sorted by length. GOLD is as for
neural_quality.py.
"""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
import onnxruntime
import torch
import transformers
from gold_files import read_jsonl, sentences_in
from in_process import DEVICE, Side, compare, job_function
from sentence_transformers import SentenceTransformer

from shardmill.client import Embed, Ner, Qa, Sentiment

_BATCH_TOKENS = 512


@click.command(help=__doc__)
@click.argument("gold", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--job", "jobs", multiple=True, default=["sentiment", "ner", "qa", "embed"])
@click.option("--precision", help="Of our side.")
@click.option("--compiled", is_flag=True, help="Also time torch.compile, in our precision.")
@click.option("--runs", default=3, show_default=True)
def main(gold: Path, jobs: list[str], precision: Any, compiled: bool, runs: int) -> None:
    reviews, papers = (read_jsonl(gold / f"{name}.jsonl") for name in ("sentiment", "scitldr"))
    sentences = [{"text": text} for text in sentences_in(gold / "en_ewt-ud-dev.conllu")]
    abstracts = [each for each in papers if len(each["text"].split()) < 160]  # One window each.
    asked = [each for each in read_jsonl(gold / "squad2.jsonl") if len(each["context"]) < 1400]
    news = read_jsonl(gold / "ntrex-en-de.jsonl")
    paragraphs = [{"text": each["context"]} for each in asked if len(each["context"]) < 900][::8]
    work: dict[str, tuple[Any, str, dict[str, Sequence[Any]]]] = {
        "sentiment": (
            Sentiment(precision=precision),
            "ForSequenceClassification",
            {"sentences": reviews, "abstracts": abstracts[:100], "news sentences": news[:500]},
        ),
        "ner": (
            Ner(engine="transformers", precision=precision),
            "ForTokenClassification",
            {"sentences": sentences[1000:1600], "news sentences": news[:300]},
        ),
        "qa": (Qa(precision=precision), "ForQuestionAnswering", {"paragraphs": asked[1::40]}),
        "embed": (
            Embed(precision=precision),
            "",
            {
                "sentences": sentences,
                "abstracts": abstracts[:200],
                "news sentences": news,
                "paragraphs": paragraphs,
            },
        ),
    }
    print("| Work | Side | Time | Time / ours |\n" + "| --- " * 4 + "|")
    for job in jobs:
        spec, head, inputs = work[job]
        sides = {"Shardmill": job_function(spec), "ONNX Runtime": _on_onnx(spec.model, head)}
        if compiled:
            sides["torch.compile"] = _on_torch_compile(spec.model, head)
        if job == "embed":
            sides["sentence-transformers"] = _on_sentence_transformers(spec.model)
        for name, records in inputs.items():
            results = compare(f"{job}, {len(records):,} {name}", sides, records, runs, records[:8])
            if job == "embed":
                pairs = zip(results["Shardmill"], results["sentence-transformers"], strict=True)
                print(f"The least cosine: {min(row['embedding'] @ own for row, own in pairs):.5f}")


def _on_onnx(name: str, head: str) -> Side:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    network = (
        getattr(transformers, f"AutoModel{head}").from_pretrained(name, dtype="float32").eval()
    )
    sample = tokenizer(["A short text.", "Another."], padding=True, return_tensors="pt")
    options, axes = onnxruntime.SessionOptions(), dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    options.intra_op_num_threads = DEVICE.threads
    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/model.onnx"
        torch.onnx.export(
            network,
            (sample.input_ids, sample.attention_mask),
            file,
            dynamic_shapes=(axes, axes),
            verbose=False,
        )
        session = onnxruntime.InferenceSession(file, options)

    return _in_sorted_batches(
        tokenizer, lambda ids, mask: session.run(None, {"input_ids": ids, "attention_mask": mask})
    )


def _on_torch_compile(name: str, head: str) -> Side:
    precision = "bfloat16" if DEVICE.has_bfloat16 else "float32"
    network = getattr(transformers, f"AutoModel{head}").from_pretrained(name, dtype=precision)
    forward = torch.no_grad()(
        torch.compile(network.eval(), dynamic=True, options={"freezing": True})
    )
    return _in_sorted_batches(
        transformers.AutoTokenizer.from_pretrained(name),
        lambda ids, mask: forward(torch.from_numpy(ids), torch.from_numpy(mask)),
    )


def _in_sorted_batches(tokenizer: Any, forward: Callable[[Any, Any], Any]) -> Side:
    def side(records: Sequence[Any]) -> list[Any]:
        texts = [(r["question"], r["context"]) if "question" in r else r["text"] for r in records]
        waiting, outputs = sorted(tokenizer(texts).input_ids, key=len, reverse=True), []
        while waiting:
            count, width = max(_BATCH_TOKENS // len(waiting[0]), 1), len(waiting[0])
            batch, waiting = waiting[:count], waiting[count:]
            ids = np.array(
                [each + [tokenizer.pad_token_id] * (width - len(each)) for each in batch]
            )
            mask = (ids != tokenizer.pad_token_id).astype(np.int64)
            outputs.append(forward(ids, mask))
        return outputs

    return side


def _on_sentence_transformers(name: str) -> Side:
    model = SentenceTransformer(name, device="cpu")
    return lambda records: list(model.encode([each["text"] for each in records]))


if __name__ == "__main__":
    main()
