"""What a job is asked to do. Client calls, validation, options and `--help` all come from here."""

from collections.abc import Mapping

from pydantic import ValidationError

from shardmill.broker.errors import JobFailed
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
from shardmill.broker.specs.encode import Encode, EncodeRow
from shardmill.broker.specs.neural import (
    Generate,
    GenerateRow,
    Qa,
    QaRow,
    Segment,
    Sentiment,
    SentimentRow,
    Transcribe,
    TranscribeRow,
    Translate,
    TranslateRow,
    WithTransformer,
)
from shardmill.broker.specs.rows import RecordSpec, Row, RowSpec, RowT
from shardmill.broker.specs.spec import Spec, WithModel
from shardmill.broker.specs.train_bpe import COUNTS_FILE, END_OF_WORD, TrainBpe

_ON_CPUS: list[type[Spec]] = [TrainBpe, Encode, Tag, Ner, Freq, Summarize, Parse]
_ON_GPUS: list[type[Spec]] = [Generate, Qa, Sentiment, Translate, Transcribe]
SPECS = {spec.job: spec for spec in _ON_CPUS + _ON_GPUS}


def parse_spec(job: str, parameters: Mapping[str, object], *, is_finished: bool = False) -> Spec:
    """Parse a spec that another process has sent, or that any release has stored."""
    try:
        spec_type = SPECS[job]
        return spec_type.model_validate(spec_type.upgraded(parameters, is_finished))
    except (KeyError, ValidationError):
        raise JobFailed(
            f"This {job} job comes from another version of Shardmill. "
            "Give clients and workers the same."
        ) from None


__all__ = [
    "COUNTS_FILE",
    "END_OF_WORD",
    "SPECS",
    "Encode",
    "EncodeRow",
    "Entity",
    "Freq",
    "FreqRow",
    "Generate",
    "GenerateRow",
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
    "TrainBpe",
    "Transcribe",
    "TranscribeRow",
    "Translate",
    "TranslateRow",
    "WithFilters",
    "WithModel",
    "WithTransformer",
    "parse_spec",
]
