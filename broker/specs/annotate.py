"""The jobs of the annotate queue, and their rows."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from shardmill.broker.specs.engine import WithEngine
from shardmill.broker.specs.neural import Beams
from shardmill.broker.specs.rows import RecordSpec, Row, RowSpec, Value
from shardmill.broker.specs.spec import PathOrName, WithModel, model_field
from shardmill.broker.specs.transformer import WithTransformer


def _listed(change_case: Callable[[str], str]) -> BeforeValidator:
    """Take "a,b" for ["a", "b"], in any letter case."""

    def split(value: object) -> object:
        items = [value] if isinstance(value, str) else value
        if not isinstance(items, list | tuple | set):
            return value
        names = (name.strip() for item in items for name in str(item).split(","))
        return tuple(dict.fromkeys(change_case(name) for name in names if name))

    return BeforeValidator(split)


TagField = Literal[
    "tokens", "sentences", "entities",
    "lemma", "pos", "tag", "dep", "head", "morph", "stem", "wordnet_lemma",
    "is_stop", "is_punct", "is_alpha", "is_space",
]  # fmt: skip
PartOfSpeech = Literal[
    "ADJ", "ADP", "ADV", "AUX", "CCONJ", "DET", "INTJ", "NOUN", "NUM", "PART", "PRON", "PROPN",
    "PUNCT", "SCONJ", "SPACE", "SYM", "VERB", "X",
]  # fmt: skip
PartsOfSpeech = Annotated[tuple[PartOfSpeech, ...], _listed(str.upper)]
Labels = Annotated[tuple[str, ...], _listed(str)]

_NAMES: dict[str, JsonValue] = {"metavar": "A,B"}
_SPACY = "en_core_web_sm"
_TOKEN_CLASSIFIER = "dslim/bert-base-NER"
_SUMMARIZER = "facebook/bart-large-cnn"


class Sentence(Value):
    start: int
    end: int


class Entity(Value):
    text: str
    label: str
    start: int
    end: int


class Token(Value):
    """One token of tag's row. A field that the job did not ask for is None."""

    text: str
    start: int
    end: int
    lemma: str | None = None
    pos: str | None = None
    tag: str | None = None
    dep: str | None = None
    #: An index into the row's tokens: a root's own, and None where a filter dropped the head.
    head: int | None = None
    morph: str | None = None
    stem: str | None = None
    wordnet_lemma: str | None = None
    is_stop: bool | None = None
    is_punct: bool | None = None
    is_alpha: bool | None = None
    is_space: bool | None = None


class TagRow(Row):
    tokens: list[Token]
    sentences: list[Sentence] = Field(default_factory=list)
    entities: list[Entity] = Field(default_factory=list)


class NerRow(Row):
    entities: list[Entity]


class SummarizeRow(Row):
    summary: str


class ParseRow(Row):
    trees: list[str]
    #: The grammar allows more trees than `max_trees`.
    has_more: bool


class FreqRow(Value):
    term: str
    #: The label, if the term is an entity.
    label: str | None = None
    count: int
    documents: int


class WithSpacy(WithModel):
    queues = ("annotate",)

    model: PathOrName = model_field(
        _SPACY, "An installed spaCy package, a folder, or an official model's name."
    )


class WithFilters(WithSpacy):
    drop: Annotated[tuple[Literal["stop", "punct", "space"], ...], _listed(str.lower)] = Field(
        default=(),
        description="Leave out these tokens: stop, punct, space.",
        json_schema_extra=_NAMES,
    )
    pos: PartsOfSpeech = Field(
        default=(),
        description="Keep only these parts of speech, such as NOUN,VERB.",
        json_schema_extra=_NAMES,
    )
    drop_pos: PartsOfSpeech = Field(
        default=(), description="Leave out these parts of speech.", json_schema_extra=_NAMES
    )

    @model_validator(mode="after")
    def _filters_agree(self) -> Self:
        if both := sorted({*self.pos} & {*self.drop_pos}):
            raise ValueError(f"--pos keeps {both[0]} and --drop-pos drops it. Choose one.")
        return self


class Tag(WithFilters, RecordSpec[TagRow]):
    """Find each record's sentences, tokens, lemmas, parts of speech, dependencies and entities."""

    job = "tag"
    implementation = "shardmill.tasks.jobs.annotate.tag:TagJob"
    row = TagRow

    fields: Annotated[tuple[TagField, ...], _listed(str.lower)] = Field(
        default=("sentences", "entities", "lemma", "pos", "tag", "dep", "head"),
        description="What to give beside each token's text and offsets. There are also morph, "
        "stem, wordnet_lemma, is_stop, is_punct, is_alpha and is_space.",
        json_schema_extra=_NAMES,
    )
    format: Literal["jsonl", "parquet", "conllu"] = Field(  # type: ignore[assignment]
        default="jsonl", description="The format of the parts."
    )

    @property
    def chosen(self) -> set[str]:
        """The fields asked for, with heads for dependencies and sentences for CoNLL-U."""
        chosen = set[str](self.fields)
        chosen |= {"head"} if "dep" in chosen else set()
        return chosen | {"sentences"} if self.format == "conllu" else chosen

    @property
    def omitted(self) -> set[str]:
        optional = {*Token.model_fields, "sentences", "entities"} - {"text", "start", "end"}
        return optional - self.chosen


class WithTwoEngines(WithTransformer):
    """A job that runs on spaCy, on its first queue, or on a transformer, on its second."""

    #: The field that chooses, its value for a transformer, and the default model then.
    neural: ClassVar[tuple[str, str, str]]

    @model_validator(mode="before")
    @classmethod
    def _model_fits_the_engine(cls, given: Any) -> Any:
        field, value, model = cls.neural
        is_neural = isinstance(given, dict) and given.get(field) == value
        return {"model": model, **given} if is_neural and not given.get("endpoint") else given

    @model_validator(mode="after")
    def _spacy_has_no_hub(self) -> Self:
        is_hub_name = "/" in self.model and not self.paths and self.model[0] != "/"
        if is_hub_name and self.queue_name == "annotate":
            option = f"{self.option(self.neural[0])} {self.neural[1]}"
            raise ValueError(
                f"There is no folder {self.model}. For a model on the hub, give {option}."
            )
        return self

    @property
    def queue_name(self) -> str:
        field, value, _ = self.neural
        return self.queues[1 if getattr(self, field) == value else 0]


class Ner(WithTwoEngines, RecordSpec[NerRow]):
    """Find the named entities in each record."""

    job = "ner"
    implementation: ClassVar = {
        "annotate": "shardmill.tasks.jobs.annotate.ner:NerJob",
        "classify": "shardmill.tasks.jobs.neural.ner:NerJob",
    }
    queues = ("annotate", "classify")
    neural = ("engine", "transformers", _TOKEN_CLASSIFIER)
    row = NerRow
    call_options = ("labels",)

    engine: Literal["spacy", "transformers"] = Field(
        default="spacy", description="transformers is more accurate, and much slower without a GPU."
    )
    model: PathOrName = model_field(
        _SPACY,
        "A spaCy package, folder or official name. For transformers, a token classifier's hub name "
        f"or folder, by default {_TOKEN_CLASSIFIER}.",
    )
    labels: Labels = Field(
        default=(),
        description="Keep only these labels, such as PERSON,ORG.",
        json_schema_extra=_NAMES,
    )
    patterns: PathOrName | None = Field(
        default=None,
        description='Your own names, as JSONL: {"label": "ORG", "pattern": "Shardmill"}.',
        json_schema_extra={"metavar": "FILE"},
    )

    @property
    def inapplicable(self) -> dict[str, str]:
        if self.engine == "spacy":
            return dict.fromkeys(("revision", "precision"), "is for --engine transformers")
        return {"patterns": "is for --engine spacy"}

    def located(self, absolute: Callable[[str], str]) -> Self:
        patterns = self.patterns and absolute(self.patterns)
        return super().located(absolute).model_copy(update={"patterns": patterns})


class Freq(WithFilters, RowSpec[FreqRow]):
    """Count words, lemmas, stems or entities over a whole corpus."""

    job = "freq"
    implementation = "shardmill.tasks.jobs.annotate.freq:FreqJob"
    row = FreqRow

    of: Literal["words", "lemmas", "stems", "entities"] = Field(
        default="words", description="What to count."
    )
    keep_case: bool = Field(
        default=False, description="Count The and the apart. Entities always keep their case."
    )
    labels: Labels = Field(
        default=(), description="Count only entities with these labels.", json_schema_extra=_NAMES
    )

    @model_validator(mode="after")
    def _filters_fit(self) -> Self:
        if self.labels and self.of != "entities":
            raise ValueError("--labels is for --of entities.")
        return self

    @property
    def omitted(self) -> set[str]:
        return set() if self.of == "entities" else {"label"}


class Summarize(WithEngine, WithTwoEngines, RecordSpec[SummarizeRow]):
    """Sum up each record, in its own best sentences or in a model's words."""

    job = "summarize"
    implementation: ClassVar = {
        "annotate": "shardmill.tasks.jobs.annotate.summarize:SummarizeJob",
        "generate": "shardmill.tasks.jobs.neural.summarize:SummarizeJob",
    }
    queues = ("annotate", "generate")
    neural = ("method", "abstractive", _SUMMARIZER)
    row = SummarizeRow

    method: Literal["extractive", "abstractive"] = Field(
        default="extractive", description="Pick sentences, or have a transformer write new ones."
    )
    model: PathOrName = model_field(
        _SPACY,
        "A spaCy package, folder or official name. For abstractive, the hub name or folder of a "
        f"sequence-to-sequence or an instruction-tuned model, by default {_SUMMARIZER}.",
    )
    sentences: int = Field(default=4, gt=0, description="How many sentences to pick.")
    scoring: Literal["sum", "mean", "lead"] = Field(
        default="mean",
        description="How sentences are ranked: by their keywords' weights, by that sum per word, "
        "or by coming first.",
    )
    max_new_tokens: int = Field(default=142, ge=8, description="The longest abstractive summary.")
    beams: Beams = None

    @property
    def inapplicable(self) -> dict[str, str]:
        if self.method == "abstractive":
            own = dict.fromkeys(("sentences", "scoring"), "is for --method extractive")
            return super().inapplicable | own
        of_engines = [
            name for name in WithEngine.model_fields if name not in WithModel.model_fields
        ]
        names = (*of_engines, "max_new_tokens", "beams")
        return dict.fromkeys(names, "is for --method abstractive")


class Parse(RecordSpec[ParseRow]):
    """Parse each record with a context-free grammar."""

    job = "parse"
    implementation = "shardmill.tasks.jobs.annotate.parse:ParseJob"
    queues = ("annotate",)
    row = ParseRow

    grammar: PathOrName = Field(
        description="A file with rules as NLTK writes them: S -> NP VP.",
        json_schema_extra={"metavar": "FILE"},
    )
    max_trees: int = Field(default=10, gt=0, le=10_000, description="The most trees for a record.")

    def located(self, absolute: Callable[[str], str]) -> Self:
        return self.model_copy(update={"grammar": absolute(self.grammar)})
