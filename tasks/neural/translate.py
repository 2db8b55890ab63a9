"""Translation, a sentence at a time. What stands between the sentences stays as it is."""

import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from shardmill.broker.errors import UsageError
from shardmill.broker.specs import Translate
from shardmill.tasks.corpus.records import Record
from shardmill.tasks.neural.batches import by_record
from shardmill.tasks.neural.finding import ModelFiles
from shardmill.tasks.neural.kind import SEQUENCE_TO_SEQUENCE, NeuralKind
from shardmill.tasks.neural.rewriting import Rewriter
from shardmill.tasks.neural.sentences import sentences_of
from shardmill.tasks.rows.runner import Outcome

if TYPE_CHECKING:
    from shardmill.tasks.neural.model import Model

# In tokens. Models leave out parts of a longer sentence, and a translation that long is a loop.
_WINDOW, _LONGEST = 128, 384
#: T5 lacks two letters of German. Few words start with them, and what follows tells which it is.
_LETTERS = {"de": {"Ä": "nd|ng|h|r[agmz]|u|lt|g|th|q|m|p|sth", "Ö": "l(?!t)|ff|k|st[el]|rt|d"}}
#: They can follow a sentence.
_EMOJI = re.compile("[\U0001f000-\U0001faff\u2600-\u27bf\ufe0f\u200d]+")
_BULLET = re.compile(r"(?:(?:[-*•–#]+|\d{1,3}[.)])[ \t]+)?")


def pairs_of(files: ModelFiles) -> dict[tuple[str, str], dict[str, Any]]:
    """The pairs of languages that a model names, each with how to ask for it."""
    marian = files.read("tokenizer_config.json")
    if marian.get("source_lang") and marian.get("target_lang"):
        # A model for several targets must be told which, by a token such as >>de<<.
        tags = [token for token in files.read("vocab.json") if re.fullmatch(r">>\w+<<", token)]
        targets = {tag[2:-2]: {"prefix": tag} for tag in tags} or {marian["target_lang"]: {}}
        source = marian["source_lang"].lower()
        return {(source, target.lower()): task for target, task in targets.items()}
    tasks = files.config.get("task_specific_params") or {}
    named = ((re.fullmatch(r"translation_(\w+)_to_(\w+)", name), tasks[name]) for name in tasks)
    return {(pair[1], pair[2]): task for pair, task in named if pair}


def _passages(text: str) -> list[range]:
    """What there is to translate: the sentences that have a letter, after any bullet."""
    spans = []
    for span in sentences_of(text, short_lines_end=True):
        bullet = _BULLET.match(text, span.start, span.stop)
        if bullet and any(map(str.isalpha, text[span.start : span.stop])):
            spans.append(range(bullet.end(), span.stop))
    return spans


class TranslateKind(NeuralKind[Translate]):
    head = SEQUENCE_TO_SEQUENCE
    cpu_pace = 300
    shard_seconds = 60

    def check(self, spec: Translate, files: ModelFiles) -> None:
        if (spec.source, spec.target) not in (pairs := pairs_of(files)):
            known = ", ".join(f"{source} to {target}" for source, target in pairs)
            raise UsageError(
                f"{spec.model} does not translate {spec.source} to {spec.target}. "
                f"{f'It has: {known}' if known else 'It names no pair of languages'}. "
                "Choose a T5 or Marian model for this pair with --model."
            )

    def rows(self, spec: Translate, model: "Model", records: Sequence[Record]) -> list[Outcome]:
        task = pairs_of(model.files)[spec.source, spec.target]
        rewriter = Rewriter(model, task, spec.beams, _LETTERS.get(spec.target, {}))
        run = partial(rewriter.run, longest=min(_LONGEST, (model.positions or _LONGEST) - 1))
        passages = [_passages(record.text) for record in records]
        sources = [
            [" ".join(record.text[span.start : span.stop].split()) for span in spans]
            for record, spans in zip(records, passages, strict=True)
        ]
        distinct = list(dict.fromkeys(source for own in sources for source in own))
        inputs = [rewriter.pieces(source, min(model.window, _WINDOW)) for source in distinct]
        translations = dict(zip(distinct, by_record(inputs, run), strict=True))

        def row(text: str, spans: list[range], own: list[str]) -> Outcome:
            parts, end = [], 0
            for span, source in zip(spans, own, strict=True):
                if isinstance(pieces := translations[source], Exception):
                    return pieces
                where = f"the sentence at character {span.start:,}"
                if not all(piece.text and piece.has_ended for piece in pieces):
                    return ValueError(
                        f"The model gave no translation of {where}, or one without end."
                    )
                left_out = [each for piece in pieces for each in piece.dropped]
                if dropped := [each for each in left_out if not _EMOJI.fullmatch(each)]:
                    return ValueError(
                        f'The model cannot spell "{dropped[0][:20]}" in {where}. '
                        "Choose another --model."
                    )
                parts += [text[end : span.start], " ".join([*(p.text for p in pieces), *left_out])]
                end = span.stop
            return {"translation": "".join([*parts, text[end:]])}

        return list(map(row, [record.text for record in records], passages, sources))


KIND = TranslateKind()
