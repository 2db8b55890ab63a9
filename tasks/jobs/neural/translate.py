"""Translation, a sentence at a time, by a sequence-to-sequence model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from shardmill.broker.specs import Translate
from shardmill.tasks.api import Outcome, Record, UsageError, or_failure
from shardmill.tasks.jobs.neural.generate import InstructableJobType
from shardmill.tasks.jobs.neural.generation.seq2seq import Seq2Seq
from shardmill.tasks.jobs.neural.models.heads import SEQUENCE_TO_SEQUENCE
from shardmill.tasks.jobs.neural.models.resolve import ModelFiles
from shardmill.tasks.jobs.neural.translation.language_pairs import pairs_of, task_for
from shardmill.tasks.jobs.neural.translation.languages import language_of
from shardmill.tasks.jobs.neural.translation.passages import passages_of, sentence_at, translated
from shardmill.tasks.jobs.neural.translation.translator import Translator

if TYPE_CHECKING:
    from shardmill.tasks.jobs.neural.models.model import Model

#: With the checks, these cost T5 under half a point of chrF, and take half the time of its 4.
_QUICK_BEAMS = 2
#: T5 lacks two letters of German. Few words start with them, and what follows tells which it is.
_LETTERS = {"de": {"Ä": "nd|ng|h|r[agmz]|u|lt|g|th|q|m|p|sth", "Ö": "l(?!t)|ff|k|st[el]|rt|d"}}


class TranslateJob(InstructableJobType[Translate]):
    head = SEQUENCE_TO_SEQUENCE
    cpu_pace = 1000
    shard_seconds = 60
    converts = likes_int8 = True

    def check(self, spec: Translate, files: ModelFiles) -> None:
        if task_for(files, spec.source, spec.target) is None:
            known = ", ".join(f"{source} to {target}" for source, target in pairs_of(files))
            raise UsageError(
                f"{spec.model} does not translate {spec.source} to {spec.target}. "
                f"{f'It has: {known}' if known else 'It names no pair of languages'}. "
                "Choose a T5 or Marian model for this pair with --model."
            )

    def rows(self, spec: Translate, model: "Model", records: Sequence[Record]) -> list[Outcome]:
        task = task_for(model.files, spec.source, spec.target)
        assert task is not None
        source, target = language_of(spec.source), language_of(spec.target)
        is_quick = model.precision == "int8" and model.config.model_type == "t5"
        beams = spec.beams or (_QUICK_BEAMS if is_quick else None)
        seq2seq = Seq2Seq(model, task, beams, _LETTERS.get(target, {}))
        passages = [(record.text, list(passages_of(record.text, source))) for record in records]
        translations = Translator(model, seq2seq, source).translate(
            sentence_at(text, span) for text, spans in passages for span in spans
        )
        return [or_failure(lambda own: translated(*own, translations), each) for each in passages]
