"""Time translate, summarize and transcribe against scripts on CTranslate2 and faster-whisper.

The peers run with a replica on each core. GOLD is as for neural_quality.py.
"""

from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean
from typing import Any

import click
import ctranslate2
from gold_files import read_jsonl
from in_process import DEVICE, Side, compare, job_function
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu import corpus_chrf
from transformers import AutoTokenizer

from shardmill.client import Summarize, Transcribe, Translate
from shardmill.tasks.jobs.neural.models.converted import converted_folder
from shardmill.tasks.jobs.neural.models.resolve import find_model

gold_argument = click.argument("gold", type=click.Path(exists=True, path_type=Path))
beams_option = click.option("--beams", multiple=True, default=[4, 3, 2], help="The peer's.")


@click.group(help=__doc__)
def main() -> None:
    print("| Work | Side | Time | Time / ours |\n" + "| --- " * 4 + "|")


@main.command()
@gold_argument
@beams_option
@click.option("--every", default=10, show_default=True)
def translate(gold: Path, beams: list[int], every: int) -> None:
    pairs = read_jsonl(gold / "ntrex-en-de.jsonl")
    spec = Translate(source="en", target="de")
    sides = {"Shardmill": _field(job_function(spec), "translation")}
    for count in beams:
        sides[f"CTranslate2, {count} beams"] = _peer(
            spec.model, "translate English to German: ", beam_size=count
        )
    sample = pairs[every // 2 :: every]
    for name, texts in compare("translate", sides, sample, 1, pairs[:2]).items():
        print(
            f"{name}: chrF {corpus_chrf(texts, [[each['reference'] for each in sample]]).score:.1f}"
        )


@main.command()
@gold_argument
@click.option("--every", default=20, show_default=True)
def summarize(gold: Path, every: int) -> None:
    papers = read_jsonl(gold / "scitldr.jsonl")
    spec = Summarize(method="abstractive")
    sides = {"Shardmill": _field(job_function(spec), "summary")}
    sides["Shardmill, int8"] = _field(
        job_function(spec.model_copy(update={"precision": "int8"})), "summary"
    )
    search = {"length_penalty": 2, "no_repeat_ngram_size": 3, "max_decoding_length": 142}
    for precision in ("float32", "int8"):
        sides[f"CTranslate2, {precision}"] = _peer(
            spec.model, "", ["<s>"], precision, beam_size=4, **search
        )
    sample, scorer = papers[::every], RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True)
    for name, texts in compare("summarize", sides, sample, 1, papers[1:2]).items():
        scores = [
            scorer.score_multi(own["summaries"], text)
            for own, text in zip(sample, texts, strict=True)
        ]
        print(
            name,
            [round(100 * mean(each[kind].fmeasure for each in scores), 1) for kind in scores[0]],
        )


@main.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False))
def transcribe(files: list[str]) -> None:
    """Each of FILES has what is said in it beside it, as FILE.txt."""
    from faster_whisper import WhisperModel

    spec = Transcribe(language="en")

    def ours(precision: str | None) -> Side:
        side = _field(job_function(spec.model_copy(update={"precision": precision})), "text")
        return lambda own: side(
            [{"audio": b64encode(Path(each).read_bytes()).decode()} for each in own]
        )

    sides = {"Shardmill": ours(None), "Shardmill, float32": ours("float32")}
    whisper = WhisperModel(
        str(_converted(spec.model)),
        compute_type="int8",
        cpu_threads=1,
        num_workers=DEVICE.threads,
    )

    def hear(file: str) -> str:
        segments, _ = whisper.transcribe(
            file, "en", beam_size=1, vad_filter=True, condition_on_previous_text=False
        )
        return "".join(segment.text for segment in segments)

    with ThreadPoolExecutor(DEVICE.threads) as threads:
        sides["faster-whisper"] = lambda own: list(threads.map(hear, own))
        results = compare("transcribe", sides, files, 1, files[:1])
    said = [Path(f"{file}.txt").read_text("utf-8") for file in files]
    for name, texts in results.items():
        print(f"{name}: chrF {corpus_chrf(texts, [said]).score:.1f}")


def _converted(name: str, precision: str = "int8") -> Path:
    """Return the folder into which our side has converted a model."""
    return converted_folder(find_model(name, None), precision, lambda: None)


def _field(side: Side, name: str) -> Side:
    return lambda records: [row[name] if isinstance(row, dict) else "" for row in side(records)]


def _peer(
    name: str, prefix: str, start: list[str] | None = None, precision: str = "int8", **search: Any
) -> Side:
    folder, tokenizer = _converted(name, precision), AutoTokenizer.from_pretrained(name)
    model = ctranslate2.Translator(str(folder), inter_threads=DEVICE.threads, intra_threads=1)

    def side(records: Any) -> list[str]:
        ids = tokenizer([prefix + each["text"] for each in records], truncation=True).input_ids
        starts = [start] * len(ids) if start else None
        tokens = list(map(tokenizer.convert_ids_to_tokens, ids))
        results = model.translate_batch(tokens, starts, max_batch_size=16, **search)
        written = (tokenizer.convert_tokens_to_ids(each.hypotheses[0]) for each in results)
        return [tokenizer.decode(own, skip_special_tokens=True) for own in written]

    return side


if __name__ == "__main__":
    main()
