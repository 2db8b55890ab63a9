"""A vector for each text, as sentence-transformers gives it. No text is cut short."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from shardmill.broker.specs import Embed
from shardmill.tasks.api import Facts, Notify, Outcome, Preparation, Record, UsageError, or_failure
from shardmill.tasks.jobs.neural.embedding.recipe import Recipe
from shardmill.tasks.jobs.neural.embedding.rows import Vectors, columns_of, row_of
from shardmill.tasks.jobs.neural.job_type import NeuralJobType, Rows
from shardmill.tasks.jobs.neural.models.batches import by_record
from shardmill.tasks.jobs.neural.models.heads import Head
from shardmill.tasks.jobs.neural.models.resolve import ModelFiles, find_model
from shardmill.tasks.jobs.neural.text.reader import Input, Tokens
from shardmill.tasks.jobs.neural.text.windows import windows_of

if TYPE_CHECKING:
    from torch import Tensor

    from shardmill.tasks.jobs.neural.models.model import Model


class _Windows(NamedTuple):
    #: The `start` of each is where its pooling starts.
    inputs: list[Input]
    spans: list[tuple[int, int]]


class EmbedJob(NeuralJobType[Embed]):
    head = Head("AutoModel", ("",), "an embedding model")
    cpu_pace = 50e3

    def check(self, spec: Embed, files: ModelFiles) -> None:
        if files.config.get("is_encoder_decoder"):
            raise UsageError(f"{spec.model} has an encoder and a decoder, and embed runs only one.")

    def resolve(self, spec: Embed, notify: Notify) -> Preparation:
        model = super().resolve(spec, notify)
        recipe = Recipe(find_model(spec.model, model.settings["revision"]))
        prompts = ", ".join(f'{name} "{text}"' for name, text in recipe.prompts.items() if text)
        hint = f" Its prompts, for --prefix: {prompts}." if prompts and spec.prefix is None else ""
        return replace(
            model,
            digests=model.digests | {"pooling": recipe.digest},
            settings=model.settings | {"dimensions": recipe.size},
            description=model.description + hint,
        )

    def columns(self, spec: Embed, settings: Facts) -> Facts:
        return columns_of(spec, settings["dimensions"])

    def rows_under(self, spec: Embed, settings: Facts, files: ModelFiles) -> Rows:
        return partial(_rows, spec, Recipe(files))


def _rows(spec: Embed, recipe: Recipe, model: "Model", records: Sequence[Record]) -> list[Outcome]:
    from shardmill.tasks.jobs.neural.embedding.pooling import pool

    def pooled(batch: Sequence[Input], states: "Tensor") -> Vectors:
        starts, ends = model.tensor([(each.start, len(each.ids)) for each in batch]).T
        return recipe.finish(pool(states, starts, ends, recipe.modes).cpu().numpy())

    read = list(_windows_of_all(spec, recipe, model, records))
    inputs = [own if isinstance(own, Exception) else own.inputs for own in read]
    rows: list[Outcome] = []
    for record, own, vectors in zip(
        records, read, by_record(inputs, partial(model.states, reduce=pooled)), strict=True
    ):
        if isinstance(vectors, Exception):
            rows.append(vectors)
        else:
            assert isinstance(own, _Windows)
            weights = [len(each.ids) for each in own.inputs]
            rows.append(
                row_of(record.own(spec), own.spans, vectors, weights, normalize=recipe.normalizes)
            )
    return rows


def _windows_of_all(
    spec: Embed, recipe: Recipe, model: "Model", records: Sequence[Record]
) -> Iterator[_Windows | Exception]:
    """A prefix is tokenized with its text, since a space at its end may join the next word."""
    given = (record.own(spec).prefix for record in records)
    prefixes = [recipe.default_prompt if prefix is None else prefix for prefix in given]
    texts = [
        (prefix + record.text).rstrip() for prefix, record in zip(prefixes, records, strict=True)
    ]
    if recipe.lowers_case:  # "İ" alone has two letters in lower case, which would move the offsets.
        texts = [text.replace("İ", "i").lower() for text in texts]
    room = model.plain_reader.room(min(recipe.window or model.window, model.window))
    for prefix, tokens in zip(prefixes, model.plain_reader.tokens_of(texts), strict=True):
        yield or_failure(partial(_windows_of, recipe, model, room, prefix), tokens)


def _windows_of(recipe: Recipe, model: "Model", room: int, prefix: str, tokens: Tokens) -> _Windows:
    count = int(np.searchsorted(tokens.ends, len(prefix.rstrip()), "right")) if prefix else 0
    if count > room // 2:
        raise ValueError(f"--prefix has {count:,} tokens, and the limit is {room // 2}.")
    head, text, read = tokens.within(range(count)), tokens.after(count), _Windows([], [])
    for window in windows_of(text, room - count):
        wrapped = model.plain_reader.wrap(head + text.within(window))
        if not wrapped.ids:
            raise ValueError("Its text is empty, and this model has no token for that.")
        skipped = (
            0
            if recipe.includes_prompt or not count
            else min(wrapped.start + count, len(wrapped.ids) - 1)
        )
        read.inputs.append(Input(wrapped.ids, wrapped.types, skipped))
        start, end = text.span(window.start, window.stop - 1) if window else (0, 0)
        read.spans.append((max(start - len(prefix), 0), max(end - len(prefix), 0)))
    return read
