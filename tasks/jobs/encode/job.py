"""encode as a record job."""

from collections.abc import Sequence
from importlib import import_module

from shardmill.broker.specs import Encode
from shardmill.tasks.api import Facts, Function, Notify, Part, Preparation, Receipt, RecordJobType


class EncodeJob(RecordJobType[Encode]):
    pace = 64e6
    checks_rows = False
    libraries = ("gigatoken", "tokenizers")

    def resolve(self, spec: Encode, notify: Notify) -> Preparation:
        from shardmill.tasks.jobs.encode.resolve import find_tokenizer

        return find_tokenizer(spec)

    def load(self, spec: Encode, preparation: Preparation) -> Function:
        from shardmill.tasks.jobs.encode.encoders import encoder_for

        encode = encoder_for(preparation.content, is_classic=preparation.settings["classic"])
        return lambda records: [{"ids": encode(record.text)} for record in records]

    def part_type(self, spec: Encode) -> type[Part]:
        if spec.format == "megatron":
            from shardmill.tasks.jobs.encode.megatron import MegatronPart

            return MegatronPart
        return super().part_type(spec)

    def result(self, receipts: Sequence[Receipt]) -> Facts:
        facts: list[tuple[str, Facts]] = [(r.files[0], r.facts) for r in receipts if r.files]
        by_file = {name: figures["tokens"] for name, figures in facts if "tokens" in figures}
        return {"tokens": sum(by_file.values()), "tokens_by_file": by_file} if by_file else {}

    def preload(self) -> None:
        import_module("shardmill.tasks.jobs.encode.encoders")
