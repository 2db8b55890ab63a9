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
)
from shardmill.broker.specs.classify import Classify, ClassifyRow, Sentiment, SentimentRow
from shardmill.broker.specs.embed import Embed, EmbedRow, Window
from shardmill.broker.specs.encode import Encode, EncodeRow
from shardmill.broker.specs.engine import TOKEN_COUNTS, WithEndpoint, WithEngine
from shardmill.broker.specs.generate import Generate, GenerateRow, Sample, TokenLogprob, ToolCall
from shardmill.broker.specs.map import Map, MapRow
from shardmill.broker.specs.neural import (
    Qa,
    QaRow,
    Segment,
    Transcribe,
    TranscribeRow,
    Translate,
    TranslateRow,
)
from shardmill.broker.specs.registry import parse_spec
from shardmill.broker.specs.rows import RecordSpec, Row, RowSpec, RowT, Value
from shardmill.broker.specs.spec import Spec, WithModel
from shardmill.broker.specs.train_bpe import COUNTS_FILE, END_OF_WORD, TrainBpe
from shardmill.broker.specs.transformer import WithTransformer

__all__ = [
    "COUNTS_FILE",
    "END_OF_WORD",
    "TOKEN_COUNTS",
    "Classify",
    "ClassifyRow",
    "Embed",
    "EmbedRow",
    "Encode",
    "EncodeRow",
    "Entity",
    "Freq",
    "FreqRow",
    "Generate",
    "GenerateRow",
    "Map",
    "MapRow",
    "Ner",
    "NerRow",
    "Parse",
    "ParseRow",
    "Qa",
    "QaRow",
    "RecordSpec",
    "Row",
    "RowSpec",
    "RowT",
    "Sample",
    "Segment",
    "Sentence",
    "Sentiment",
    "SentimentRow",
    "Spec",
    "Summarize",
    "SummarizeRow",
    "Tag",
    "TagRow",
    "Token",
    "TokenLogprob",
    "ToolCall",
    "TrainBpe",
    "Transcribe",
    "TranscribeRow",
    "Translate",
    "TranslateRow",
    "Value",
    "Window",
    "WithEndpoint",
    "WithEngine",
    "WithFilters",
    "WithModel",
    "WithTransformer",
    "parse_spec",
]
