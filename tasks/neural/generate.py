"""generate as a record job."""

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from hashlib import blake2b
from secrets import randbits
from typing import TYPE_CHECKING

from shardmill.broker.errors import UsageError
from shardmill.broker.specs import Generate
from shardmill.tasks.corpus.records import MISSING, Record, field_of
from shardmill.tasks.kinds import Notify, Preparation
from shardmill.tasks.neural.finding import ModelFiles
from shardmill.tasks.neural.kind import SEQUENCE_TO_SEQUENCE, Head, NeuralKind, Rows
from shardmill.tasks.neural.prompts import Prompter, content_of
from shardmill.tasks.rows.runner import Outcome, or_failure
from shardmill.tasks.unit import Facts

if TYPE_CHECKING:
    from shardmill.tasks.neural.model import Model

_LONGEST_PROMPT = 4 << 20  # In characters. No model takes as many, and tokenizing them is costly.
_ANY_LENGTH = 1 << 20  # In tokens, for a model without positions.


class GenerateKind(NeuralKind[Generate]):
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
        in_a_file = any(files.folder.glob("chat_template.*"))
        has_template = in_a_file or files.read("tokenizer_config.json").get("chat_template")
        if spec.system is not None and not has_template:
            raise UsageError(
                f"--system needs a chat template, which {spec.model} does not have. "
                "Put the text into --prompt."
            )

    def prepare(
        self, spec: Generate, first_records: Sequence[Record], notify: Notify
    ) -> Preparation:
        """A chat template may print the date, so all of a job's prompts get that of its plan."""
        preparation = super().prepare(spec, first_records, notify)
        date = datetime.now().astimezone().isoformat(timespec="seconds")
        return replace(preparation, settings=preparation.settings | {"date": date})

    def rows_under(self, spec: Generate, settings: Facts) -> Rows:
        date = datetime.fromisoformat(settings["date"]) if "date" in settings else None
        return partial(self.rows, spec, date=date)

    def rows(
        self,
        spec: Generate,
        model: "Model",
        records: Sequence[Record],
        date: datetime | None = None,
    ) -> list[Outcome]:
        from shardmill.tasks.neural.writing import write
        from shardmill.tasks.neural.writing.drafts import Draft, Rules

        prompter = Prompter(spec, model.reader, date or datetime.now().astimezone())
        is_decoder = not model.config.is_encoder_decoder
        limit = (model.positions or _ANY_LENGTH) if is_decoder else model.window
        longest = limit - is_decoder  # A decoder needs room for one new token.

        def draft_of(record: Record) -> Draft:
            content = content_of(record, spec)
            if (size := len(str(content))) > _LONGEST_PROMPT:
                raise ValueError(
                    f"Its prompt has {size:,} characters, and the limit is {longest:,} tokens."
                )
            prompt = prompter.tokens(content)
            if not 0 < len(prompt) <= longest:
                too_long = f"has {len(prompt):,} tokens, and the model's limit is {longest:,}"
                raise ValueError(f"Its prompt {too_long if prompt else 'is empty'}.")
            room = min(spec.max_new_tokens, limit - (len(prompt) if is_decoder else 1))
            return Draft(
                prompt,
                room,
                _seed_of(record, prompt, spec),
                is_decoder and prompter.continues(content),
            )

        drafts = [or_failure(draft_of, record) for record in records]
        rules = Rules(spec, model.ends, model.reader)
        write(model, [draft for draft in drafts if isinstance(draft, Draft)], rules)
        return [draft if isinstance(draft, Exception) else rules.row(draft) for draft in drafts]


def _seed_of(record: Record, prompt: list[int], spec: Generate) -> int:
    """A record's seed follows from the job's, its id or else its place, and its prompt.

    So neither shards nor batches matter. A request without a seed gets a fresh one.
    """
    if "seed" not in spec.model_fields_set:
        return randbits(56)
    own_id = field_of(record.fields, spec.id_field)
    name = record.place if own_id in (MISSING, None, "") else str(own_id)
    identity = json.dumps([spec.seed, name, prompt])
    return int.from_bytes(blake2b(identity.encode(), digest_size=7).digest())


KIND = GenerateKind()
