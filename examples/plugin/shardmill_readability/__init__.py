"""The job's spec and its row. A client imports only this module, so it needs no extra."""

from pydantic import Field

from shardmill.client import RecordSpec, Row


class ReadabilityRow(Row):
    words: int
    sentences: int
    #: About 25 for a children's book, and over 55 for a law.
    lix: float


class Readability(RecordSpec[ReadabilityRow]):
    """Measure how hard each record is to read, by its LIX."""

    job = "readability"
    row = ReadabilityRow
    implementation = "shardmill_readability.job:ReadabilityJob"

    long_word: int = Field(default=7, gt=0, description="The letters that make a word long.")
