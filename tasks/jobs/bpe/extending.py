"""`--extend`: the tokenizer that training goes on from."""

import json
from functools import lru_cache
from hashlib import sha256

from shardmill.broker.specs import TrainBpe
from shardmill.tasks.api import MODEL, OutputFolder, Preparation, UsageError
from shardmill.tasks.jobs.bpe.alphabets import Existing
from shardmill.tasks.jobs.encode.recorded_end import CONFIRMED

_CONFIG_KEPT = (
    "_token",
    "_tokens",
    "chat_template",
    "model_max_length",
    "_side",
    "_spaces",
    CONFIRMED,
)


def prepare_base(spec: TrainBpe) -> Preparation:
    from tokenizers import Tokenizer

    from shardmill.tasks.jobs.encode.resolve import files_of_tokenizer

    assert spec.extend
    fetch, revision = files_of_tokenizer(spec.extend)
    if not (stored := fetch("tokenizer.json")):
        raise UsageError(
            f"There is no tokenizer.json at {spec.extend}. Of several sizes, give one's subfolder. "
            "The classic form cannot be extended."
        )
    try:
        loaded = Tokenizer.from_buffer(stored)
    except Exception as error:  # tokenizers raises nothing narrower.
        raise UsageError(
            f"There is no tokenizer.json at {spec.extend} that loads ({error})."
        ) from error
    special = [token for token in loaded.get_added_tokens_decoder().values() if token.special]
    if spec.eos_token and spec.eos_token not in [token.content for token in special]:
        loaded.add_special_tokens([spec.eos_token])
    tokenizer = json.loads(loaded.to_str())  # Saving it again brings an old file to today's form.
    model = tokenizer["model"]
    has_marks = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
    if model["type"] != "BPE" or has_marks or "ByteLevel" not in str(tokenizer["pre_tokenizer"]):
        raise UsageError(
            f"{spec.extend} is no byte-level BPE tokenizer. Only those can be extended."
        )
    if (size := Existing(tokenizer).last_symbol) >= min(spec.sizes):
        raise UsageError(f"{spec.extend} has {size:,} tokens. Give a larger --vocab-size.")

    config = json.loads(fetch("tokenizer_config.json") or "{}")
    if spec.eos_token:
        config["eos_token"] = spec.eos_token
    config = json.loads(fetch("special_tokens_map.json") or "{}") | config
    config = {
        k: v for k, v in config.items() if k.endswith(_CONFIG_KEPT) and not k.startswith("add_")
    }
    if template := fetch("chat_template.jinja"):
        config["chat_template"] = template.decode()
    named = json.loads(fetch("config.json") or "{}")
    added = {str(token["id"]): token["content"] for token in tokenizer["added_tokens"]}
    # A model's own class of tokenizer knows these roles without a file, and ours is a plain one.
    for role in ("bos", "eos", "pad", "unk", "mask", "sep", "cls"):
        in_template = (tokenizer["post_processor"] or {}).get(role, [None])[0]
        by_name = f"<{role}>" if f"<{role}>" in added.values() else None
        if token := added.get(str(named.get(f"{role}_token_id"))) or in_template or by_name:
            config.setdefault(f"{role}_token", token)
    content = json.dumps([tokenizer, config]).encode()
    return Preparation(
        {"tokenizer to extend": sha256(content).hexdigest()},
        {"revision": revision, "old_size": size},
        content,
    )


def base_of(spec: TrainBpe, folder: OutputFolder) -> Existing | None:
    return _stored(folder) if spec.extend else None


@lru_cache(maxsize=1)
def _stored(folder: OutputFolder) -> Existing:
    return Existing(*json.loads(folder.read(MODEL)))
