"""The rows of tag or ner, from plain spaCy: annotate_peer.py JOB MODEL BATCH CORPUS OUT"""

import sys
from pathlib import Path
from typing import Any

import orjson
import spacy
from spacy.tokens import Doc


def entities_of(doc: Doc) -> dict[str, Any]:
    spans = [(e.text, e.label_, e.start_char, e.end_char) for e in doc.ents]
    return {
        "entities": [dict(zip(("text", "label", "start", "end"), s, strict=True)) for s in spans]
    }


def tags_of(doc: Doc) -> dict[str, Any]:
    tokens = [
        {
            "text": token.text,
            "start": token.idx,
            "end": token.idx + len(token),
            "lemma": token.lemma_,
            "pos": token.pos_,
            "tag": token.tag_,
            "dep": token.dep_,
            "head": token.head.i,
        }
        for token in doc
    ]
    sentences = [{"start": each.start_char, "end": each.end_char} for each in doc.sents]
    return {"tokens": tokens, "sentences": sentences, **entities_of(doc)}


def main(job: str, model: str, batch: str, corpus: str, out: str) -> None:
    nlp = spacy.load(model) if job == "tag" else spacy.load(model, enable="ner")
    row_of = tags_of if job == "tag" else entities_of
    with Path(corpus).open("rb") as lines, Path(out).open("wb") as rows:
        records = ((record["text"], record["id"]) for record in map(orjson.loads, lines))
        size = None if batch == "default" else int(batch)
        for doc, record_id in nlp.pipe(records, as_tuples=True, batch_size=size, n_process=2):
            rows.write(orjson.dumps({"id": record_id, **row_of(doc)}) + b"\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
