"""Score tag, ner and summarize on public gold sets, and compare tag with plain spaCy.

GOLD holds en_ewt-ud-dev.conllu, en_ewt-ud-dev.iob2, scitldr.jsonl and porter.tsv.
"""

import json
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any

import click
import conllu
import spacy
from annotate_peer import tags_of
from rouge_score.rouge_scorer import RougeScorer

from shardmill.client import Client, Ner, Summarize, Tag
from shardmill.tasks.jobs.annotate.resolve import find_model
from shardmill.tasks.jobs.annotate.tokens import stem

_AS_UNIVERSAL = {"PERSON": "PER", "ORG": "ORG", "GPE": "LOC", "LOC": "LOC", "FAC": "LOC"}


@click.command(help=__doc__)
@click.argument("gold", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(gold: Path) -> None:
    pairs = [line.split("\t") for line in (gold / "porter.tsv").read_text("utf-8").splitlines()]
    print(f"Porter stems: {sum(stem(word) == its for word, its in pairs):,} of {len(pairs):,}")
    with Client.local() as mill:
        score_tags(mill, gold / "en_ewt-ud-dev.conllu")
        score_entities(mill, gold / "en_ewt-ud-dev.iob2", Ner(), _AS_UNIVERSAL)
        score_summaries(mill, gold / "scitldr.jsonl")


def score_tags(mill: Client, path: Path) -> None:
    sentences = conllu.parse(path.read_text("utf-8"))
    texts = [sentence.metadata["text"] for sentence in sentences]
    rows = mill.run(Tag(), texts)
    plain = map(tags_of, spacy.load(find_model("en_core_web_sm", print).folder).pipe(texts))
    ours = (row.model_dump(exclude={"id"}, exclude_unset=True) for row in rows)
    same = sum(a == b for a, b in zip(ours, plain, strict=True))
    print(f"Rows equal to spaCy's: {same:,} of {len(rows):,}")

    for field, column in {"text": "form", "pos": "upos", "tag": "xpos", "lemma": "lemma"}.items():
        found = {
            (n, t.start, t.end, getattr(t, field)) for n, row in enumerate(rows) for t in row.tokens
        }
        wanted = set()
        for number, (sentence, text) in enumerate(zip(sentences, texts, strict=True)):
            words = [word for word in sentence if isinstance(word["id"], int)]
            spans = _spans(text, [word["form"] for word in words])
            wanted |= {
                (number, *span, word[column]) for span, word in zip(spans, words, strict=True)
            }
        print(f"{column}: {_scores(found, wanted)}")


def score_entities(mill: Client, path: Path, spec: Ner, as_universal: dict[str, str]) -> None:
    texts, wanted = [], set[tuple[int, int, int, str]]()
    for number, sentence in enumerate(conllu.parse(path.read_text("utf-8"), ["id", "form", "ner"])):
        texts.append(sentence.metadata["text"])
        entities: list[tuple[int, int, int, str]] = []
        for word, (start, end) in zip(
            sentence, _spans(texts[-1], [w["form"] for w in sentence]), strict=True
        ):
            if word["ner"] != "O":
                start = entities.pop()[1] if word["ner"].startswith("I-") else start
                entities.append((number, start, end, word["ner"][2:]))
        wanted.update(entities)
    found = {
        (number, entity.start, entity.end, as_universal[entity.label])
        for number, row in enumerate(mill.run(spec, texts))
        for entity in row.entities
        if entity.label in as_universal
    }
    print(f"{len(wanted):,} entities: {_scores(found, wanted)}")


def score_summaries(mill: Client, path: Path) -> None:
    papers = list(map(json.loads, path.read_bytes().splitlines()))
    print("| Sentences | Scoring | ROUGE-1 | ROUGE-2 | ROUGE-L |\n" + "| --- " * 5 + "|")
    for sentences, scoring in product((1, 4), ("sum", "mean", "lead")):
        spec = Summarize.model_validate({"sentences": sentences, "scoring": scoring})
        print(f"| {sentences} | {scoring} | {rouge_of(mill, spec, papers)} |", flush=True)


def rouge_of(mill: Client, spec: Summarize, papers: Sequence[dict[str, Any]]) -> str:
    measures = ["rouge1", "rouge2", "rougeL"]
    scorer = RougeScorer(measures, use_stemmer=True)
    rows = mill.run(spec, [paper["text"] for paper in papers])
    scores = [
        scorer.score_multi(p["summaries"], r.summary) for p, r in zip(papers, rows, strict=True)
    ]
    return " | ".join(f"{100 * mean(s[name].fmeasure for s in scores):.1f}" for name in measures)


def _spans(text: str, words: Sequence[str]) -> Iterable[tuple[int, int]]:
    end = 0
    for word in words:
        start = text.index(word, end)
        end = start + len(word)
        yield start, end


def _scores(found: set[Any], wanted: set[Any]) -> str:
    right = 100 * len(found & wanted)
    f1 = 2 * right / (len(found) + len(wanted))
    return f"precision {right / len(found):.1f}, recall {right / len(wanted):.1f}, F1 {f1:.1f}"


if __name__ == "__main__":
    main()
