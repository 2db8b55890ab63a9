"""What a job is asked to do. Client calls, validation, options and `--help` all come from here."""

from shardmill.broker.specs.annotate import (
    Entity,
    Freq,
    FreqRow,
    Ner,
    NerRow,
    Parse,
    ParseRow,
    Sentence,
    Summarize,
    SummarizeRow,
    Tag,
    TagRow,
    Token,
    WithFilters,
    WithModel,
)
from shardmill.broker.specs.encode import Encode, EncodeRow
from shardmill.broker.specs.spec import RecordSpec, Row, RowSpec, RowT, Spec
from shardmill.broker.specs.train_bpe import END_OF_WORD, TrainBpe

SPECS: dict[str, type[Spec]] = {
    spec.job: spec for spec in (TrainBpe, Encode, Tag, Ner, Freq, Summarize, Parse)
}

__all__ = [
    "END_OF_WORD",
    "SPECS",
    "Encode",
    "EncodeRow",
    "Entity",
    "Freq",
    "FreqRow",
    "Ner",
    "NerRow",
    "Parse",
    "ParseRow",
    "RecordSpec",
    "Row",
    "RowSpec",
    "RowT",
    "Sentence",
    "Spec",
    "Summarize",
    "SummarizeRow",
    "Tag",
    "TagRow",
    "Token",
    "TrainBpe",
    "WithFilters",
    "WithModel",
]
