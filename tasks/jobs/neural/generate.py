"""generate as a record job."""

import json
from collections import abc
from dataclasses import replace
from datetime import datetime
from functools import partial
from hashlib import blake2b, sha256
from secrets import randbits
from typing import TYPE_CHECKING

from shardmill.broker.specs import Generate
from shardmill.tasks.api import (
    MISSING,
    Facts,
    Notify,
    Outcome,
    Preparation,
    Record,
    field_of,
    or_failure,
)
from shardmill.tasks.jobs.neural.generation.constraints import Constraint, constraint_of
from shardmill.tasks.jobs.neural.generation.prompts import Prompter, content_of
from shardmill.tasks.jobs.neural.generation.schemas import read_schema
from shardmill.tasks.jobs.neural.generation.templates import check_template
from shardmill.tasks.jobs.neural.job_type import NeuralJobType, Rows
from shardmill.tasks.jobs.neural.models.heads import SEQUENCE_TO_SEQUENCE, Head
from shardmill.tasks.jobs.neural.models.resolve import ModelFiles

if TYPE_CHECKING:
    from shardmill.tasks.jobs.neural.models.model import Model

_LONGEST_PROMPT = 4 << 20  # In characters. No model takes as many, and tokenizing them is costly.
_ANY_LENGTH = 1 << 20  # In tokens, for a model without positions.


class GenerateJob(NeuralJobType[Generate]):
    head = Head(
        "AutoModelForCausalLM",
        ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration"),
        "a language model",
    )
    cpu_pace = 200
    shard_seconds = 300

    def head_of(self, files: ModelFiles) -> Head:
        return SEQUENCE_TO_SEQUENCE if files.config.get("is_encoder_decoder") else self.head

    def check(self, spec: Generate, files: ModelFiles) -> None:
        check_template(spec, files)

    def resolve(self, spec: Generate, notify: Notify) -> Preparation:
        """Check the constraint before the model is fetched, and fix its schema in the plan."""
        settings, digests = {}, {}
        if isinstance(spec.output_schema, str | abc.Mapping):
            settings["schema"] = schema = read_schema(spec.output_schema)
            digests["schema"] = sha256(json.dumps(schema).encode()).hexdigest()
        if constraint := constraint_of(spec, settings):
            constraint.check()
        model = super().resolve(spec, notify)
        return replace(model, digests=model.digests | digests, settings=model.settings | settings)

    def prepare(
        self, spec: Generate, first_records: abc.Sequence[Record], notify: Notify
    ) -> Preparation:
        """Prepare the job and fix its date, so that a chat template prints one in all prompts."""
        preparation = super().prepare(spec, first_records, notify)
        date = datetime.now().astimezone().isoformat(timespec="seconds")
        settings: Facts = preparation.settings | {"date": date}
        if "columns" in settings and (constraint := constraint_of(spec, settings)):
            settings["columns"] = settings["columns"] | {"output": constraint.column}
        return replace(preparation, settings=settings)

    def rows_under(self, spec: Generate, settings: Facts) -> Rows:
        date = datetime.fromisoformat(settings["date"]) if "date" in settings else None
        return partial(self.rows, spec, date=date, constraint=constraint_of(spec, settings))

    def rows(
        self,
        spec: Generate,
        model: "Model",
        records: abc.Sequence[Record],
        date: datetime | None = None,
        constraint: Constraint | None = None,
    ) -> list[Outcome]:
        from shardmill.tasks.jobs.neural.generation import generate
        from shardmill.tasks.jobs.neural.generation.guide import Guide
        from shardmill.tasks.jobs.neural.generation.sampler import Sampler
        from shardmill.tasks.jobs.neural.generation.sequence import Sequence

        prompter = Prompter(spec, model.reader, date or datetime.now().astimezone())
        is_decoder = not model.config.is_encoder_decoder
        limit = (model.positions or _ANY_LENGTH) if is_decoder else model.window
        longest = limit - 1 if is_decoder else limit  # A decoder needs room for one new token.

        def sequence_of(record: Record) -> Sequence:
            content = content_of(record, spec)
            if (size := len(str(content))) > _LONGEST_PROMPT:
                raise ValueError(
                    f"Its prompt has {size:,} characters, and the limit is {longest:,} tokens."
                )
            prompt = prompter.tokens(content)
            if not 0 < len(prompt) <= longest:
                too_long = f"has {len(prompt):,} tokens, and the model's limit is {longest:,}"
                raise ValueError(f"Its prompt {too_long if prompt else 'is empty'}.")
            max_new_tokens = min(spec.max_new_tokens, limit - (len(prompt) if is_decoder else 1))
            return Sequence(
                prompt,
                max_new_tokens,
                _seed_of(record, prompt, spec),
                is_decoder and prompter.continues(content),
            )

        sequences = [or_failure(sequence_of, record) for record in records]
        guide = Guide(constraint, model) if constraint else None
        sampler = Sampler(spec, model.ends, model.reader, guide)
        generate(
            model, [sequence for sequence in sequences if isinstance(sequence, Sequence)], sampler
        )

        def outcome_of(sequence: Sequence | Exception) -> Outcome:
            row = sequence if isinstance(sequence, Exception) else sampler.row(sequence)
            if constraint and not isinstance(row, Exception):
                return or_failure(constraint.with_output, row)
            return row

        return list(map(outcome_of, sequences))


def _seed_of(record: Record, prompt: list[int], spec: Generate) -> int:
    """Return a record's seed, from the job's seed, its id or else its place, and its prompt.

    So neither shards nor batches matter. A request without a seed gets a fresh one.
    """
    if "seed" not in spec.model_fields_set:
        return randbits(56)
    own_id = field_of(record.fields, spec.id_field)
    name = record.place if own_id in (MISSING, None, "") else str(own_id)
    identity = json.dumps([spec.seed, name, prompt])
    return int.from_bytes(blake2b(identity.encode(), digest_size=7).digest())
