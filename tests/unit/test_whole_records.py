"""Tables for a job that needs no text column, and rows that are held to their type."""

import pytest

from shardmill.client import Map, Row
from shardmill.tasks.api.checking import with_checked_rows
from shardmill.tasks.corpus.listing import list_files
from shardmill.tasks.corpus.reading import Corpus
from shardmill.tasks.corpus.records import Record

SPEC = Map(function="a:b")
ANN, BOB = {"name": "Ann", "city": "Rome"}, {"name": "Bob", "city": "Paris"}
TABLE = "name,city\nAnn,Rome\nBob,Paris\n"


@pytest.mark.parametrize(
    ("content", "records"),
    [
        (TABLE, [ANN, BOB]),
        (TABLE.replace(",", ";").replace("\n", "\r\n"), [ANN, BOB]),
        (f"Guests\n{TABLE}", [ANN, BOB]),
        (f"Guests,\n,\n{TABLE}", [ANN, BOB]),
        (
            f"Guests, by city, 2020\n\n{TABLE}".replace("e,c", "e;c")
            .replace("n,R", "n;R")
            .replace("b,P", "b;P"),
            [ANN, BOB],
        ),
        ('name, city\nAnn, Rome\n"Bob", Paris\n', [ANN, BOB]),
        (
            ",name,city\n0,Ann,Rome\n1,Bob,Paris\n",
            [{"column_1": "0"} | ANN, {"column_1": "1"} | BOB],
        ),
        ("name,city\nAnn,Rome,extra\nBob,Paris\n", [None, BOB]),
        ("name,city,\nAnn,Rome,note\nBob,Paris,\n", [None, BOB]),
        ("review\ngood, cheap\nbad, late\n", [{"review": "good, cheap"}, {"review": "bad, late"}]),
        ("Reviews\n\ntext\ngood\n", [{"text": "good"}]),
    ],
)
def test_no_record_becomes_the_header(tmp_path, content, records):
    (tmp_path / "a.csv").write_text(content, newline="")
    corpus = Corpus(list_files([str(tmp_path)], None, SPEC).files, SPEC)
    with corpus.open(0) as source:
        items = list(corpus.items(0, corpus.frames(source)))
    assert [item.fields if isinstance(item, Record) else None for item in items] == records


def test_a_row_that_does_not_fit_its_type_fails_its_record():
    class Counted(Row):
        words: int

    given = [{"words": 2.0}, None, {"words": 1.7}, {"wrods": 1}, "text"]
    fitted, dropped, *failed = with_checked_rows(lambda records: given, Counted)([])
    assert (fitted, dropped) == ([{"words": 2}], [])
    assert ["fractional" in str(failed[0]), '"words": Field required' in str(failed[1])] == [
        True
    ] * 2
    assert "gave a str" in str(failed[2])
