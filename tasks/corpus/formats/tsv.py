"""TSV is read as CSV is: the header tells the separator."""

from shardmill.tasks.corpus.formats.csv import frames

__all__ = ["frames"]
