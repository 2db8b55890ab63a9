"""ner, freq, summarize and parse."""

import json
from collections import Counter

import nltk
import pytest

from harness import corpora, english
from shardmill.client import Freq, Ner, Parse, Summarize, UsageError

TEXTS = english.texts(150)
OBAMA = "Barack Obama was the 44th President of the United States."
GRAMMAR = """
S -> NP VP
NP -> Det N | NP PP
VP -> V NP | VP PP
PP -> 'with' NP
Det -> 'the' | 'a'
N -> 'dog' | 'cat' | '('
V -> 'chased'
"""


@pytest.fixture
def source(tmp_path):
    return corpora.write_jsonl(tmp_path / "a.jsonl", TEXTS)


class TestNer:
    def labels(self, mill, text=OBAMA, **options):
        [row] = mill.run(Ner(**options), [text])
        return [entity.label for entity in row.entities]

    def test_labels(self, mill):
        assert self.labels(mill) == ["PERSON", "ORDINAL", "GPE"]
        assert self.labels(mill, labels="GPE,PERSON") == ["PERSON", "GPE"]
        with pytest.raises(UsageError, match=r"no label CITY\. Its labels: CARDINAL, DATE"):
            self.labels(mill, labels="CITY")

    def test_rows_equal_those_of_spacys_recognizer(self, mill):
        nlp = english.plain_spacy()
        docs = nlp.pipe(TEXTS, disable=[name for name in nlp.pipe_names if name != "ner"])
        ours = [row.model_dump()["entities"] for row in mill.run(Ner(), TEXTS)]
        assert ours == list(map(english.entities_of, docs))

    def test_own_names_win_and_bring_their_labels(self, mill, tmp_path):
        patterns = tmp_path / "names.jsonl"
        lines = [{"label": "TITLE", "pattern": "44th President"}]
        lines += [{"label": "TOOL", "pattern": [{"LOWER": "shardmill"}]}]
        patterns.write_text("\r\n\r\n".join(map(json.dumps, lines)), "utf-8-sig")
        text = f"{OBAMA} He never ran SHARDMILL."
        assert self.labels(mill, text, patterns=patterns) == ["PERSON", "TITLE", "GPE", "TOOL"]
        assert self.labels(mill, text, patterns=patterns, labels="TOOL") == ["TOOL"]
        patterns.write_text('{"label": "DEED", "pattern": [{"lemma": "run"}]}')
        assert self.labels(mill, text, patterns=patterns, labels="DEED") == ["DEED"]

    @pytest.mark.parametrize(
        ("content", "says"),
        [
            ("\nShardmill", "line 2"),
            ('{"label": "A", "pattern": [{"NOPE": 1}]}', "refuses"),
            ('{"label": "A", "pattern": [{"_": {"a": 1}}]}', "refuses"),
            ('{"label": "A", "pattern": [{"TEXT": {"REGEX": "("}}]}', "refuses"),
        ],
    )
    def test_a_wrong_pattern_is_refused(self, mill, tmp_path, content, says):
        (tmp_path / "names.jsonl").write_text(content)
        with pytest.raises(UsageError, match=says):
            self.labels(mill, patterns=tmp_path / "names.jsonl")


class TestFreq:
    def table(self, mill, source, out, **options):
        job = mill.submit(Freq(**options), source, output=out, overwrite=True)
        return [tuple(row.model_dump(exclude_unset=True).values()) for row in job.results()]

    def test_the_birthday(self, mill, tmp_path, out):
        text = "It is my birthday today. I could not have a birthday party. I felt sad"
        source = corpora.write_jsonl(tmp_path / "b.jsonl", [text])
        assert self.table(mill, source, out, drop="stop,punct") == [
            ("birthday", 2, 1),
            *((word, 1, 1) for word in ("felt", "party", "sad", "today")),
        ]

    @pytest.mark.parametrize(
        ("options", "terms_of"),
        [
            ({"keep_case": True}, lambda doc: [(t.text,) for t in doc if not t.is_space]),
            (
                {"of": "lemmas", "pos": "VERB,PROPN", "format": "parquet"},
                lambda doc: [(t.lemma_.lower(),) for t in doc if t.pos_ in ("VERB", "PROPN")],
            ),
            (
                {"of": "entities", "labels": "GPE,PERSON", "drop_pos": "X"},
                lambda doc: [(e.text, e.label_) for e in doc.ents if e.label_ in ("GPE", "PERSON")],
            ),
        ],
    )
    def test_counts_over_many_shards_and_partitions(self, mill, source, out, options, terms_of):
        terms = list(map(terms_of, english.plain_spacy().pipe(TEXTS)))
        counts = Counter(term for each in terms for term in each)
        documents = Counter(term for each in terms for term in set(each))
        ranked = sorted(counts, key=lambda term: (-counts[term], term))
        assert self.table(mill, source, out, shard_size=1000, **options) == [
            (*term, counts[term], documents[term]) for term in ranked
        ]


@pytest.mark.parametrize(
    ("scoring", "picked"), [("sum", [1, 3]), ("mean", [2, 3]), ("lead", [0, 1])]
)
def test_a_summary_is_the_best_sentences_verbatim_and_in_order(mill, scoring, picked):
    sentences = [
        "It was as it is.",
        "A tall farmer in a green hat sold  fresh bread, old cheese and red apples near a mill.",
        "Mills grind grain.",
        "Old mills grind grain, and new mills grind grain.",
    ]
    spec = Summarize(sentences=2, scoring=scoring)
    whole, short, empty = mill.run(spec, ["\n\n".join(sentences), sentences[2], ""])
    assert whole.summary == " ".join(sentences[place] for place in picked)
    assert (short.summary, empty.summary) == (sentences[2], "")


class TestParse:
    @pytest.fixture
    def parse(self, mill, tmp_path):
        def parse(text, grammar=GRAMMAR, **options):
            (tmp_path / "grammar.cfg").write_text(grammar, "utf-8-sig", newline="\r\n")
            spec = Parse(grammar=tmp_path / "grammar.cfg", **options)
            return mill.run(spec, [text], return_errors=True, timeout=60)[0]

        return parse

    def test_one_tree_and_none(self, parse):
        tree = "(S (NP (Det the) (N dog)) (VP (V chased) (NP (Det a) (N cat))))"
        assert parse("the dog chased a cat").trees == [tree]
        assert parse("the dog chased a(").trees == [tree.replace("cat", "-LRB-")]
        assert parse("dog the").trees == parse("").trees == []

    def test_a_grammar_as_people_write_it(self, parse):
        grammar = "S → N 'is' '#'  # it's the top\nN -> 'Oslo'\n\n   | \"New York\""
        assert parse("New York is #", grammar).trees == ["(S (N New York) is #)"]

    def test_all_of_nltks_trees(self, parse):
        words, grammar = "the dog chased a cat" + " with a dog" * 3, GRAMMAR
        expected = nltk.ChartParser(nltk.CFG.fromstring(grammar)).parse(words.split())
        row = parse(words, grammar, max_trees=14)
        assert sorted(row.trees) == sorted(tree.pformat(margin=10**6) for tree in expected)
        assert not row.has_more

    def test_of_billions_of_trees_the_first_few(self, parse):
        row = parse("the dog chased a cat" + " with a dog" * 30, max_trees=3)
        assert (len(set(row.trees)), row.has_more) == (3, True)

    def test_a_word_outside_the_grammar_is_named(self, parse):
        assert (
            parse("the dog chased a mouse").error == "The grammar does not have the word 'mouse'."
        )
        assert "over 100 words" in parse("a " * 101).error

    @pytest.mark.parametrize(
        ("grammar", "says"),
        [
            ("S NP", "is no grammar"),
            ("S -> dog", "dog"),
            ("S -> E S | 'dog'\nE ->", "S -> S can go round"),
        ],
    )
    def test_a_wrong_grammar_is_refused(self, parse, grammar, says):
        with pytest.raises(UsageError, match=says):
            parse("dog", grammar)
