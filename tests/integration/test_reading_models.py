"""ner, qa, sentiment, summarize and translate, through a worker of the gpu group."""

import json

import pytest

from harness import corpora, english
from harness.models import FILLER, LONDON, QA, T5, rows_here, without_ids
from shardmill.client import Ner, Qa, Sentiment, Summarize, Translate, UsageError
from shardmill.tasks.jobs.neural.models.converted import ConvertedModel

NER = Ner(engine="transformers")
SUMMARIZE = Summarize(method="abstractive", model=T5, max_new_tokens=24, beams=2)
TRANSLATE = Translate(source="en", target="DE", model=T5, beams=2)
LONG = FILLER.replace("the rain", "The rain") * 1177  # 20,000 words and signs, and some more.


@pytest.mark.parametrize(
    "spec",
    [NER, Qa(model=QA, question="Who is in London?"), Sentiment(), SUMMARIZE, TRANSLATE],
    ids=lambda s: s.job,
)
def test_a_batch_gives_what_each_record_gives_alone(gpu_mill, tmp_path, out, spec):
    texts = [*english.texts(5), "", " \n", LONDON]
    corpus = corpora.write_jsonl(tmp_path / "a.jsonl", texts)
    together = without_ids(gpu_mill.submit(spec, corpus, output=out).results())
    alone = without_ids(gpu_mill.run(spec, [text])[0] for text in texts)
    scores = [row.pop("score", 0) or 0 for row in together]
    assert scores == pytest.approx([row.pop("score", 0) or 0 for row in alone], abs=2e-4)
    assert together == alone
    settings = json.loads((out / "manifest.json").read_bytes())["settings"]
    assert (len(settings["revision"]), settings["precision"]) == (40, "float32")


def test_an_entity_at_the_end_of_20000_words(gpu_mill):
    text = LONG + "Finally Ardra Lovelace arrived."
    assert len(text.split()) > 20_000
    [row] = gpu_mill.run(NER, [text])
    start = text.index("Ardra")
    assert [tuple(dict(e).values()) for e in row.entities] == [
        ("Ardra Lovelace", "PER", start, start + 14)
    ]


def test_an_entity_across_a_windows_edge_comes_out_once_and_whole(gpu_mill):
    words = FILLER.replace(". ", "").split() * 20
    name = "International Business Machines Corporation"
    texts = [" ".join([*words[:n], "at", name, *words[:30]]) for n in range(81, 129, 4)]
    for row in gpu_mill.run(NER, texts):
        assert [entity.text for entity in row.entities] == [name]


def test_names_with_initials_and_apostrophes_and_in_lists(gpu_mill):
    texts = ["O'Brien's friend met J. K. Rowling.", "Berlin\nParis\nLondon"]
    assert [[entity.text for entity in row.entities] for row in gpu_mill.run(NER, texts)] == [
        ["O'Brien", "J. K. Rowling"],
        ["Berlin", "Paris", "London"],
    ]


def test_a_name_stays_whole_at_a_hyphen_and_is_found_beside_an_emoji(gpu_mill):
    wanted = {
        "Jean-Luc Godard met Anne-Sophie Weber.": ["Jean-Luc Godard", "Anne-Sophie Weber"],
        "I love Rome❤️ and Berlin🇩🇪 says Maria😀": ["Rome", "Berlin", "Maria"],
        "She works at Google™ in 👉London.": ["Google", "London"],
        "Thanks to Maria1️⃣ who lives in Parisℹ️ now.": ["Maria", "Paris"],
        "We flew on the Paris-London route.": ["Paris", "London"],
    }
    for row, (text, names) in zip(gpu_mill.run(NER, [*wanted]), wanted.items(), strict=True):
        assert [text[entity.start : entity.end] for entity in row.entities] == names


def test_labels_are_checked_and_filtered(gpu_mill):
    [row] = gpu_mill.run(Ner(engine="transformers", labels=["LOC"]), ["Ada Smith lives in Paris."])
    assert [entity.text for entity in row.entities] == ["Paris"]
    with pytest.raises(UsageError, match="LOC, MISC, ORG, PER"):
        gpu_mill.run(Ner(engine="transformers", labels=["PERSON"]), ["a"])


def test_an_answer_at_the_end_of_20000_words(gpu_mill):
    text = LONG + "The old lighthouse was built by Marta Okonkwo."
    [row] = gpu_mill.run(Qa(model=QA), [{"question": "Who built the lighthouse?", "context": text}])
    assert (row.answer, row.start, row.end) == ("Marta Okonkwo", len(text) - 14, len(text) - 1)


def test_no_answer_a_typo_and_questions_that_fail_alone(gpu_mill):
    questions = ["Who is the CEO of Google?", "Who foundd London?", "", "Why " * 300]
    records = [{"question": question, "context": LONDON} for question in questions]
    none, typo, empty, overlong = gpu_mill.run(Qa(model=QA), records, return_errors=True)
    assert (none.answer, none.start, none.end) == (None, None, None)
    assert typo.answer == LONDON[typo.start : typo.end]
    assert typo.answer.endswith("Romans")
    assert "no question" in empty.error
    assert "300 tokens, and the limit is 192" in overlong.error


@pytest.mark.parametrize("column", ["Context", "text"])
def test_qa_on_a_table(gpu_mill, tmp_path, out, column):
    (tmp_path / "a.csv").write_text(f"Question;{column}\nWhich river?;{LONDON}\n")
    [row] = gpu_mill.submit(Qa(model=QA), tmp_path / "a.csv", output=out).results()
    assert "Thames" in row.answer


def test_sentiment_is_of_the_whole_text(gpu_mill):
    praise, blame = "I loved this wonderful film. " * 90, "It was a dull and awful mess. " * 220
    start, whole = gpu_mill.run(Sentiment(), [praise, praise + blame])
    assert (start.label, whole.label) == ("POSITIVE", "NEGATIVE")
    assert 0.6 < whole.score < 0.9
    assert [row.label for row in gpu_mill.run(Sentiment(), ["", " "])] == [None, None]


def test_a_summary_has_read_all_of_a_long_text_and_then_its_pieces(device, monkeypatch):
    rounds, decode = [], ConvertedModel.decode

    def noting(model, inputs, *options):
        results = decode(model, inputs, *options)
        read = [model.reader.text_of(each.ids).removeprefix("summarize: ") for each in inputs]
        rounds.extend(
            [(read, [model.reader.text_of(each).strip() for each in results])] if inputs else []
        )
        return results

    monkeypatch.setattr(ConvertedModel, "decode", noting)
    text = " ".join([LONDON] * 12 + ["The volcano erupted on Sunday."])
    [row] = rows_here(SUMMARIZE, [text])
    (pieces, summaries), ([joined], [last]) = rounds
    assert len(pieces) == 2
    assert " ".join(pieces) == text
    assert all(summary[:20] in joined for summary in summaries)
    assert "Lond" in row["summary"]
    assert last.startswith(row["summary"])
