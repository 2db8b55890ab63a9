"""What a job is asked to do. Client calls, validation, options and `--help` all come from here."""

from shardmill.broker.specs.encode import Encode, EncodeRow
from shardmill.broker.specs.spec import RecordSpec, Row, RowT, Spec
from shardmill.broker.specs.train_bpe import END_OF_WORD, TrainBpe

SPECS: dict[str, type[Spec]] = {spec.job: spec for spec in (TrainBpe, Encode)}

__all__ = [
    "END_OF_WORD",
    "SPECS",
    "Encode",
    "EncodeRow",
    "RecordSpec",
    "Row",
    "RowT",
    "Spec",
    "TrainBpe",
]
