"""The spec of embed, and its row."""

from pydantic import Field

from shardmill.broker.specs.engine import WithEndpoint
from shardmill.broker.specs.rows import RecordSpec, Row, Value
from shardmill.broker.specs.spec import PathOrName, model_field


class Window(Value):
    #: Its characters in the record's text.
    start: int
    end: int
    embedding: list[float]


class EmbedRow(Row):
    embedding: list[float]
    windows: list[Window] | None = None


class Embed(WithEndpoint, RecordSpec[EmbedRow]):
    """Turn each record's text into a vector, for search or clustering."""

    job = "embed"
    implementation = "shardmill.tasks.jobs.neural.embed:EmbedJob"
    queues = ("classify",)
    row = EmbedRow
    call_options = ("prefix", "per_window")

    model: PathOrName = model_field(
        "sentence-transformers/all-MiniLM-L6-v2",
        "A sentence-transformers model's hub name or folder.",
    )
    prefix: str | None = Field(
        default=None,
        description='Put this before each text, such as "query: ". By default the model\'s own '
        "default prompt.",
    )
    per_window: bool = Field(
        default=False, description="Also give the vector of each window of a long text."
    )

    @property
    def omitted(self) -> set[str]:
        return set() if self.per_window else {"windows"}
