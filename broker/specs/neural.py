"""The jobs that only transformers do, and their rows."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from shardmill.broker.specs.rows import RecordSpec, Row, Value
from shardmill.broker.specs.spec import PathOrName, WithModel, model_field

#: In a prompt, a field's name in braces. Doubled braces stand for one, and other braces are text.
PLACEHOLDER = re.compile(r"\{\{(\w[\w.\- ]*)\}\}|\{(\w[\w.\- ]*)\}")

Precision = Literal["float32", "bfloat16", "float16"]
Beams = Annotated[
    Annotated[int, Field(gt=0, le=32)] | None,
    Field(description="Candidates to keep while writing. By default as the model says."),
]
Language = Annotated[
    str,
    Field(min_length=2, json_schema_extra={"metavar": "CODE"}),
    BeforeValidator(lambda code: code.lower() if isinstance(code, str) else code),
]

Stops = Annotated[
    tuple[Annotated[str, Field(min_length=1, max_length=1000)], ...],
    BeforeValidator(lambda stops: (stops,) if isinstance(stops, str) else stops),
]

_T5, _TARGETS_OF_T5 = "google-t5/t5-base", ("de", "fr", "ro")
_FIELD: dict[str, JsonValue] = {"metavar": "FIELD"}


class WithTransformer(WithModel):
    resolved_options = ("revision", "precision")

    revision: Annotated[str, Field(min_length=1)] | None = Field(
        default=None,
        description="A branch, tag or commit of a hub model. By default the latest.",
        json_schema_extra={"metavar": "NAME"},
    )
    precision: Precision | None = Field(
        default=None, description="By default bfloat16 on a GPU that has it, and else float32."
    )

    @model_validator(mode="after")
    def _only_the_hub_has_revisions(self) -> Self:
        if self.revision and self.model.startswith(("/", ".", "~")):
            raise ValueError("--revision is for a model on the hub, and not for a folder.")
        return self


class GenerateRow(Row):
    completion: str
    #: "stop" at the model's own end or a `stop` text, and "length" at a limit on tokens.
    finish_reason: str


class Generate(WithTransformer, RecordSpec[GenerateRow]):
    """Complete each record's prompt, or answer its chat messages."""

    job = "generate"
    implementation = "shardmill.tasks.jobs.neural.generate:GenerateJob"
    queues = ("generate",)
    row = GenerateRow
    takes_any_value = True

    model: PathOrName = model_field(
        "HuggingFaceTB/SmolLM2-360M-Instruct", "A language model's hub name or folder."
    )
    text_field: Annotated[str, Field(min_length=1)] | None = Field(  # type: ignore[assignment]
        default=None,
        description="The field that holds a record's prompt or its list of messages. By default "
        "messages, prompt or text.",
        json_schema_extra=_FIELD,
    )
    prompt: str | None = Field(
        default=None, description='A prompt with fields to fill in, such as "Translate: {text}".'
    )
    system: str | None = Field(default=None, description="A system message for a chat model.")
    raw: bool = Field(
        default=False, description="Give the prompt as it is, without the model's chat template."
    )
    max_new_tokens: int = Field(default=256, gt=0, description="The longest completion.")
    stop: Stops = Field(
        default=(),
        description="End a completion before this text. Repeat it for more. For a line "
        "end, give $'\\n' in the shell.",
    )
    temperature: Annotated[float, Field(ge=0, le=100)] | None = Field(
        default=None,
        description="Sample at this temperature. By default the likeliest token is taken, and with "
        "--top-p or --top-k it is 1.",
    )
    top_p: Annotated[float, Field(gt=0, le=1)] | None = Field(
        default=None, description="Sample among the likeliest tokens that have this probability."
    )
    top_k: Annotated[int, Field(gt=0)] | None = Field(
        default=None, description="Sample among this many of the likeliest tokens."
    )
    seed: int = Field(
        default=0,
        description="Another seed gives other samples, and another --sample. Without one, a job "
        "takes 0, and --text samples anew each time.",
    )
    repetition_penalty: float = Field(
        default=1,
        gt=0,
        le=100,
        description="Above 1, tokens that have occurred become less likely.",
    )

    @model_validator(mode="after")
    def _prompt_has_a_field(self) -> Self:
        if self.prompt is not None and not self.placeholders:
            raise ValueError("--prompt fills in no field of the record. Add one, such as {text}.")
        return self

    @property
    def placeholders(self) -> tuple[str, ...]:
        found = PLACEHOLDER.findall(self.prompt or "")
        return tuple(dict.fromkeys(name for _, name in found if name))

    @property
    def is_sampling(self) -> bool:
        return bool(self.top_p or self.top_k) if self.temperature is None else self.temperature > 0

    @property
    def inapplicable(self) -> dict[str, str]:
        reasons = {}
        if self.prompt is not None:
            reasons["text_field"] = "has no use beside --prompt, which names its own fields"
        if self.raw:
            reasons["system"] = "needs the chat template, which --raw leaves out"
        if not self.is_sampling:
            reasons |= dict.fromkeys(("top_p", "top_k"), "has no effect at --temperature 0")
        if not self.is_sampling and self.sample is None:
            reasons["seed"] = "has no effect without --temperature or --sample"
        return reasons

    @property
    def text_fields(self) -> tuple[str, ...]:
        if self.placeholders:
            return self.placeholders[:1]
        return (self.text_field,) if self.text_field else ("messages", "prompt", "text")

    @property
    def used_fields(self) -> tuple[str, ...]:
        return *super().used_fields, *self.placeholders[1:]

    def option_naming(self, field: str) -> str:
        return "--prompt" if field in self.placeholders else super().option_naming(field)


class QaRow(Row):
    #: None, with `start` and `end`, where the context holds no answer.
    answer: str | None
    start: int | None
    end: int | None
    score: float


class Qa(WithTransformer, RecordSpec[QaRow]):
    """Find the answer to a question in each record's context."""

    job = "qa"
    implementation = "shardmill.tasks.jobs.neural.qa:QaJob"
    queues = ("qa",)
    row = QaRow

    model: PathOrName = model_field(
        "deepset/roberta-base-squad2",
        "An extractive question answering model's hub name or folder.",
    )
    text_field: Annotated[str, Field(min_length=1)] | None = Field(  # type: ignore[assignment]
        default=None,
        description="The field that holds a record's context. By default context or text.",
        json_schema_extra=_FIELD,
    )
    question: Annotated[str, Field(pattern=r"\S")] | None = Field(
        default=None, description="One question for all records."
    )
    question_field: str = Field(
        default="question",
        min_length=1,
        description="The field that holds a record's own question.",
        json_schema_extra=_FIELD,
    )

    @property
    def inapplicable(self) -> dict[str, str]:
        return {"question_field": "has no use beside --question"} if self.question else {}

    @property
    def text_fields(self) -> tuple[str, ...]:
        return (self.text_field,) if self.text_field else ("context", "text")

    @property
    def used_fields(self) -> tuple[str, ...]:
        return *super().used_fields, *([] if self.question else [self.question_field])

    def option_naming(self, field: str) -> str:
        if field == self.question_field and not self.question:
            return "--question-field, or ask one --question of all"
        return super().option_naming(field)


class SentimentRow(Row):
    #: None, with `score`, for a blank text.
    label: str | None
    score: float | None


class Sentiment(WithTransformer, RecordSpec[SentimentRow]):
    """Give each record a label, such as its sentiment, from all of its text."""

    job = "sentiment"
    implementation = "shardmill.tasks.jobs.neural.sentiment:SentimentJob"
    queues = ("classify",)
    row = SentimentRow

    model: PathOrName = model_field(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "A sequence classifier's hub name or folder.",
    )


class TranslateRow(Row):
    translation: str


class Translate(WithTransformer, RecordSpec[TranslateRow]):
    """Translate each record, sentence by sentence."""

    job = "translate"
    implementation = "shardmill.tasks.jobs.neural.translate:TranslateJob"
    queues = ("generate",)
    row = TranslateRow

    source: Language = Field(description="The records' language, such as en.")
    target: Language = Field(description="The language to translate into, such as de.")
    model: PathOrName = model_field(
        _T5,
        "A T5 or Marian translation model's hub name or folder. For a pair that T5 lacks, the "
        "default is Helsinki-NLP/opus-mt-SOURCE-TARGET.",
    )
    beams: Beams = None

    @model_validator(mode="before")
    @classmethod
    def _model_fits_the_pair(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        # Models are named without a region: "de" serves "de-AT".
        source, target = (
            re.split("[-_]", str(given.get(side)).lower())[0] for side in ("source", "target")
        )
        if source == "en" and target in _TARGETS_OF_T5:
            return given
        return {"model": f"Helsinki-NLP/opus-mt-{source}-{target}", **given}


class Segment(Value):
    #: In seconds.
    start: float
    end: float
    text: str


class TranscribeRow(Row):
    text: str
    segments: list[Segment]


class Transcribe(WithTransformer, RecordSpec[TranscribeRow]):
    """Turn the speech in each audio file into text, with timed segments."""

    job = "transcribe"
    implementation = "shardmill.tasks.jobs.neural.transcribe:TranscribeJob"
    queues = ("generate",)
    row = TranscribeRow
    takes_any_value = True

    model: PathOrName = model_field("openai/whisper-small", "A Whisper model's hub name or folder.")
    language: Language | None = Field(
        default=None,
        description="The language spoken, such as en. By default each file's start tells it.",
        json_schema_extra={"metavar": "CODE"},
    )
    input_format: Literal["audio", "jsonl"] | None = Field(
        default=None,
        description="audio reads every file, whatever its name. jsonl reads records that hold a "
        'whole file in base64, in their field "audio".',
    )

    @property
    def inapplicable(self) -> dict[str, str]:
        return dict.fromkeys(("text_field", "text_unit", "encoding"), "is not for audio")

    @property
    def text_fields(self) -> tuple[str, ...]:
        return ("audio",)

    def reads(self, format_name: str | None) -> bool:
        return format_name == "audio"
