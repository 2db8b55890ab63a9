"""Translation, a sentence at a time. What stands between the sentences stays as it is."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from shardmill.broker.specs import Translate
from shardmill.tasks.api import LIST_ITEM, Outcome, Record, UsageError, sentences_of
from shardmill.tasks.jobs.neural.generation.seq2seq import Seq2Seq
from shardmill.tasks.jobs.neural.job_type import NeuralJobType
from shardmill.tasks.jobs.neural.models.heads import SEQUENCE_TO_SEQUENCE
from shardmill.tasks.jobs.neural.models.resolve import ModelFiles
from shardmill.tasks.jobs.neural.translation.language_pairs import language_of, pairs_of, task_for
from shardmill.tasks.jobs.neural.translation.literals import (
    CODE_BLOCK,
    EMOJI,
    EMOTICON,
    is_code,
    prose_of,
)
from shardmill.tasks.jobs.neural.translation.translator import Translation, Translator

if TYPE_CHECKING:
    from shardmill.tasks.jobs.neural.models.model import Model

#: T5 lacks two letters of German. Few words start with them, and what follows tells which it is.
_LETTERS = {"de": {"Ä": "nd|ng|h|r[agmz]|u|lt|g|th|q|m|p|sth", "Ö": "l(?!t)|ff|k|st[el]|rt|d"}}
_SMILEY = rf"(?:{EMOJI.pattern}+|(?<!\S)(?:{EMOTICON.pattern})(?!\S))"
_OPENING = re.compile(rf"(?:{LIST_ITEM.pattern}|>+[ \t]|{_SMILEY}\s*+)*+")
_CLOSING = re.compile(rf"(?:\s*+{_SMILEY})++\Z")
_LONGEST_CLOSING = 100


def _passages(text: str, language: str) -> Iterator[range]:
    """Yield what there is to translate: the sentences, without bullets and emoji around them."""
    # Blank lines of the same length part the sentences around a block of code.
    text = CODE_BLOCK.sub(lambda block: "\n" * len(block[0]), text)
    text = re.sub(r"(?m)^[ \t]*+(\S.*)", _blank_if_code, text)
    for span in sentences_of(text, language, short_lines_end=True):
        opening = _OPENING.match(text, span.start, span.stop)
        start = opening.end() if opening else span.start
        closing = _CLOSING.search(text, max(start, span.stop - _LONGEST_CLOSING), span.stop)
        stop = closing.start() if closing else span.stop
        if any(map(str.isalpha, prose_of(text[start:stop]))):
            yield range(start, stop)


def _blank_if_code(line: re.Match[str]) -> str:
    return "\n" * len(line[0]) if is_code(line[1].rstrip()) else line[0]


def _sentence_at(text: str, span: range) -> str:
    return " ".join(text[span.start : span.stop].split())


def _row(text: str, spans: list[range], translations: dict[str, Translation]) -> Outcome:
    parts, end = [], 0
    for span in spans:
        translation = translations[_sentence_at(text, span)]
        if translation.fault and translation.fault.is_fatal:
            where = f"the sentence at character {span.start:,}"
            what = translation.fault.description.replace("{}", where)
            return ValueError(f"The model {what}. Choose another --model.")
        parts += [text[end : span.start], translation.text]
        end = span.stop
    return {"translation": "".join([*parts, text[end:]])}


class TranslateJob(NeuralJobType[Translate]):
    head = SEQUENCE_TO_SEQUENCE
    cpu_pace = 300
    shard_seconds = 60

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
        seq2seq = Seq2Seq(model, task, spec.beams, _LETTERS.get(target, {}))
        passages = [(record.text, list(_passages(record.text, source))) for record in records]
        translations = Translator(model, seq2seq, source).translate(
            _sentence_at(text, span) for text, spans in passages for span in spans
        )
        return [_row(text, spans, translations) for text, spans in passages]
