"""Score the default transformers on public gold sets.

GOLD holds squad2.jsonl, sentiment.jsonl, en_ewt-ud-dev.iob2, scitldr.jsonl and ntrex-en-de.jsonl.
Each sample is every Nth record from the first, so that a CPU gets through it in minutes.
"""

import json
import string
from collections import Counter
from pathlib import Path
from statistics import mean
from typing import Any

import click
from quality import rouge_of, score_entities
from sacrebleu import corpus_chrf

from shardmill.client import Client, FailedRecord, Ner, Qa, Sentiment, Summarize, Translate


@click.command(help=__doc__)
@click.argument("gold", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--whole", is_flag=True, help="Take every record.")
@click.option("--only-encoders", is_flag=True, help="Leave out translate and summarize.")
def main(gold: Path, whole: bool, only_encoders: bool) -> None:
    def sample(name: str, step: int) -> list[dict[str, Any]]:
        lines = (gold / f"{name}.jsonl").read_bytes().splitlines()[:: 1 if whole else step]
        print(f"{name}, {len(lines):,} records:", end=" ")
        return list(map(json.loads, lines))

    with Client.local() as mill:
        asked = sample("squad2", 5)
        f1s = [
            max(_f1(row.answer or "", right) for right in record["answers"] or [""])
            for record, row in zip(asked, mill.run(Qa(), asked), strict=True)
        ]
        print(f"F1 {100 * mean(f1s):.1f}", flush=True)

        reviews = sample("sentiment", 1)
        labelled = zip(reviews, mill.run(Sentiment(), reviews), strict=True)
        are_right = [review["label"].upper() == row.label for review, row in labelled]
        print(f"accuracy {100 * mean(are_right):.1f}")

        same = {label: label for label in ("PER", "ORG", "LOC")}
        score_entities(mill, gold / "en_ewt-ud-dev.iob2", Ner(engine="transformers"), same)

        if only_encoders:
            return

        score_translations(mill, sample("ntrex-en-de", 10))

        papers = sample("scitldr", 20)
        print("ROUGE-1, -2 and -L", rouge_of(mill, Summarize(method="abstractive"), papers))
        print("The same, for 4 sentences picked:", rouge_of(mill, Summarize(), papers))


def score_translations(mill: Client, pairs: list[dict[str, Any]]) -> None:
    """Print chrF for the sentences as written, in lower case, and joined five to a record."""
    texts, references = [pair["text"] for pair in pairs], [pair["reference"] for pair in pairs]

    def translated(given: list[str]) -> list[str]:
        rows = mill.run(Translate(source="en", target="de"), given, return_errors=True)
        return ["" if isinstance(row, FailedRecord) else row.translation for row in rows]

    def show(form: str, found: list[str], wanted: list[str]) -> None:
        score = corpus_chrf(found, [wanted]).score
        print(f"chrF {form}: {score:.1f}, with {found.count('')} failed", flush=True)

    clean = translated(texts)
    show("as written", clean, references)
    # Longer segments score higher by themselves, so joined records need a baseline of their own.
    show("as written, joined afterwards", _joined(clean), _joined(references))
    show("joined by five", translated(_joined(texts)), _joined(references))
    show("in lower case", translated([text.lower() for text in texts]), references)


def _joined(sentences: list[str]) -> list[str]:
    return [" ".join(sentences[start : start + 5]) for start in range(0, len(sentences), 5)]


def _f1(found: str, right: str) -> float:
    """SQuAD's measure: shared words, without case, signs and articles."""

    def words(text: str) -> Counter[str]:
        bare = text.lower().translate(str.maketrans("", "", string.punctuation))
        return Counter(word for word in bare.split() if word not in ("a", "an", "the"))

    ours, theirs = words(found), words(right)
    both = ours.total() + theirs.total()
    return 2 * (ours & theirs).total() / both if both else 1


if __name__ == "__main__":
    main()
