"""Made-up English with names in it, and spaCy's own rows as the reference."""

import random
from functools import cache

from shardmill.tasks.jobs.annotate.resolve import find_model

PEOPLE = ["Barack Obama", "Ada Lovelace", "Mr. Smith", "The committee", "She", "Someone", "Google"]
DEEDS = ["has visited", "didn't leave", "will have moved to", "had written about", "loves", "is in"]
PLACES = ["London", "the United States", "New York", "a small café", "Germany", "the old mill"]
ENDINGS = [" in 1999.", " on Monday!", ", hasn't she?", " for $5 million.", ".", " twice 🎉."]


def sentences(count, seed=0):
    rng = random.Random(seed)
    return [
        "{} {} {}{}".format(*map(rng.choice, (PEOPLE, DEEDS, PLACES, ENDINGS)))
        for _ in range(count)
    ]


def texts(count, seed=0):
    rng = random.Random(seed)
    gaps = [" ", " ", "\n", "\n\n", "  "]
    return [rng.choice(gaps).join(sentences(rng.randint(1, 8), rng.random())) for _ in range(count)]


def model_folder():
    return find_model("en_core_web_sm", print).folder


@cache
def plain_spacy():
    import spacy

    return spacy.load(model_folder())


def entities_of(doc):
    return [
        {"text": e.text, "label": e.label_, "start": e.start_char, "end": e.end_char}
        for e in doc.ents
    ]


def row_of(doc):
    tokens = [
        {"text": t.text, "start": t.idx, "end": t.idx + len(t), "lemma": t.lemma_, "pos": t.pos_}
        | {"tag": t.tag_, "dep": t.dep_, "head": t.head.i}
        for t in doc
    ]
    spans = [{"start": s.start_char, "end": s.end_char} for s in doc.sents]
    return {"tokens": tokens, "sentences": spans, "entities": entities_of(doc)}
