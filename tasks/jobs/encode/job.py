"""encode as a record job."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from importlib import import_module
from itertools import chain
from typing import Any

from shardmill.broker.specs import Encode
from shardmill.tasks.api import (
    Batch,
    Facts,
    Failure,
    Function,
    Notify,
    Part,
    Preparation,
    Receipt,
    Record,
    RecordJobType,
    Unit,
    UsageError,
    chat_in,
)
from shardmill.tasks.jobs.encode.kernels import ENCODING
from shardmill.tasks.jobs.encode.token_arrays import MegatronPart, NpyPart, TokenArray


class EncodeJob(RecordJobType[Encode]):
    pace = 100e6
    batch = Batch(records=8192, size=4 << 20)
    checks_rows = False
    libraries = ("numba", "tokenizers")
    exact_libraries = ("numba",)
    absent_settings: Mapping[str, Any] = {"has_chats": False}

    def resolve(self, spec: Encode, notify: Notify) -> Preparation:
        from shardmill.tasks.jobs.encode.resolve import find_tokenizer

        return find_tokenizer(spec)

    def prepare(self, spec: Encode, first_records: Sequence[Record], notify: Notify) -> Preparation:
        """Find the tokenizer, and give the parts a mask if the first records hold a chat."""
        from shardmill.tasks.jobs.encode.chat_template import ChatTemplate
        from shardmill.tasks.jobs.encode.rows import no_template

        preparation = super().prepare(spec, first_records, notify)
        if preparation.settings["compiled"] and not ENCODING.are_compiled():
            ENCODING.load(notify)
        settings: dict[str, Any] = preparation.settings | {"has_chats": False}
        are_chats = [chat_in(record, spec) is not None for record in first_records]
        if "chat" not in settings and are_chats and all(are_chats):
            raise UsageError(f"The records have messages. {no_template(spec)}")
        if "chat" not in settings or not any(are_chats):
            return replace(preparation, settings=settings)
        try:
            ChatTemplate(settings["chat"]["template"], {})
        except ValueError as error:
            raise UsageError(f"{spec.tokenizer}: {error}") from None
        if "assistant_mask" in spec.kept:
            raise UsageError('--keep cannot copy "assistant_mask": a chat\'s row has that field.')
        if "columns" in settings:
            settings["columns"] |= {"assistant_mask": ["int"]}
        digest = sha256(repr([settings["chat"]["template"], settings["chat"]["tokens"]]).encode())
        return replace(
            preparation,
            digests=preparation.digests | {"chat template": digest.hexdigest()},
            settings=settings | {"has_chats": True},
        )

    def load(self, spec: Encode, preparation: Preparation) -> Function:
        from shardmill.tasks.jobs.encode.rows import RowMaker

        return RowMaker(spec, preparation)

    def write(self, unit: Unit[Encode], part: Part) -> Generator[Failure]:
        """Wait for the kernels to be compiled, and encode. Until then, `run` uses tokenizers."""
        if not unit.plan.settings.get("compiled"):
            return super().write(unit, part)
        ENCODING.load(unit.observer.notify)
        from shardmill.tasks.jobs.encode.bulk import write_in_bulk

        # Once a unit has lost a worker, the runner must see every record, to find the one to blame.
        if isinstance(part, TokenArray) and not unit.observer.losses:
            return write_in_bulk(unit, self.function_for(unit), part)
        return super().write(unit, part)

    def items(self, unit: Unit[Encode]) -> Iterator[Record | Failure]:
        spec = unit.spec
        is_copied = spec.keeps_all_fields or spec.text_field in (spec.id_field, *spec.kept.values())
        if is_copied or not unit.plan.settings.get("compiled"):
            return super().items(unit)
        from shardmill.tasks.jobs.encode.utf8 import batches_of, records_in

        return chain.from_iterable(
            records_in(unit.shard, file, batch, spec.text_field)
            for file, frames in unit.shard.frames()
            for batch in batches_of(frames)
        )

    def part_type(self, spec: Encode) -> type[Part]:
        arrays: dict[str, type[Part]] = {"megatron": MegatronPart, "npy": NpyPart}
        return arrays.get(spec.format) or super().part_type(spec)

    def result(self, receipts: Sequence[Receipt]) -> Facts:
        facts: list[tuple[str, Facts]] = [(r.files[0], r.facts) for r in receipts if r.files]
        by_file = {name: figures["tokens"] for name, figures in facts if "tokens" in figures}
        return {"tokens": sum(by_file.values()), "tokens_by_file": by_file} if by_file else {}

    def preload(self) -> None:
        import_module("shardmill.tasks.jobs.encode.rows")
        if ENCODING.are_compiled():
            import_module("shardmill.tasks.jobs.encode.compiled")
            import_module("shardmill.tasks.jobs.encode.bulk")
        else:
            ENCODING.compile_in_background()
