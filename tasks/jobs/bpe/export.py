"""A trained vocabulary as the files that tokenizers and transformers load."""

import json
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import orjson

from shardmill.broker.specs import COUNTS_FILE, TrainBpe
from shardmill.tasks.jobs.bpe.alphabets import Bytes, Existing
from shardmill.tasks.jobs.bpe.splitting import BYTE_LEVEL, splitting_of
from shardmill.tasks.jobs.encode.recorded_end import CONFIRMED, has_doubtful_end_token

Merges = Sequence[tuple[str, str]]

_ALPHABET = set(Bytes().spell(tuple(range(1, 257))))


def file_names(spec: TrainBpe) -> list[str]:
    names = [folder + name for folder in folders_of(spec).values() for name in _names(spec)]
    return names + [COUNTS_FILE] * spec.save_counts


def folders_of(spec: TrainBpe) -> dict[int, str]:
    """Return, for each vocabulary size, what its files' names start with."""
    return {size: f"{size}/" if len(spec.sizes) > 1 else "" for size in spec.sizes}


def files_of(
    spec: TrainBpe, base: Existing | None, all_ids: Mapping[str, int], all_merges: Merges
) -> Iterator[tuple[str, str]]:
    """Yield each file's name and content. A smaller vocabulary is the start of a larger one."""
    for size, folder in folders_of(spec).items():
        ids = {token: number for token, number in all_ids.items() if number < size}
        merges = all_merges[: len(all_merges) - len(all_ids) + len(ids)]
        for name in _names(spec):
            yield folder + name, _content(name, spec, base, ids, merges)


def _names(spec: TrainBpe) -> list[str]:
    if spec.pretokenizer == "classic":
        names = ["vocab.json", "merges.txt", "codes.txt"]
        return [*names, "special_tokens_map.json"] if spec.eos_token else names
    names = ["tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt"]
    # tiktoken would drop what a pattern does not match.
    return names if spec.extend or spec.pattern else [*names, "tokenizer.tiktoken"]


def _content(
    name: str, spec: TrainBpe, base: Existing | None, ids: Mapping[str, int], merges: Merges
) -> str:
    match name:
        case "tokenizer.json":
            empty = base.tokenizer if base else _empty_tokenizer(spec, ids)
            return _as_json(empty | {"model": empty["model"] | {"vocab": ids, "merges": merges}})
        case "tokenizer_config.json":
            # orjson takes no number beyond 64 bits, and transformers' "no limit" is 10**30.
            return json.dumps(_config(spec, base), indent=2, ensure_ascii=False) + "\n"
        case "special_tokens_map.json":
            return _as_json({"eos_token": spec.eos_token})
        case "vocab.json":
            return _as_json(ids)
        case "tokenizer.tiktoken":
            special = {token for token in spec.special_tokens if token not in _ALPHABET}
            ranks = ((Bytes.unspell(token), n) for token, n in ids.items() if token not in special)
            return "".join(f"{b64encode(token).decode()} {rank}\n" for token, rank in ranks)
    version = "0.1" if name == "codes.txt" else "0.2"  # To subword-nmt, 0.1 has </w> as a symbol.
    return f"#version: {version}\n" + "".join(f"{left} {right}\n" for left, right in merges)


def _empty_tokenizer(spec: TrainBpe, ids: Mapping[str, int]) -> dict[str, Any]:
    splitting = splitting_of(spec)
    verbatim = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [
            {"id": ids[token], "content": token, **verbatim, "special": True}
            for token in spec.special_tokens
        ],
        "normalizer": splitting.normalizer,
        "pre_tokenizer": splitting.pre_tokenizer,
        "post_processor": BYTE_LEVEL,
        "decoder": BYTE_LEVEL,
        "model": {
            "type": "BPE",
            "dropout": None,
            "unk_token": None,
            "continuing_subword_prefix": None,
            "end_of_word_suffix": None,
            "fuse_unk": False,
            "byte_fallback": False,
            "ignore_merges": False,
        },
    }


def _config(spec: TrainBpe, base: Existing | None) -> dict[str, object]:
    config: dict[str, object] = {
        # A model's own class, such as GPT2Tokenizer, would replace the pre-tokenizer in silence.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "clean_up_tokenization_spaces": False,
    }
    if base:
        config |= base.config
    elif spec.eos_token:
        others = [token for token in spec.special_tokens if token != spec.eos_token]
        config |= {"eos_token": spec.eos_token, "additional_special_tokens": others}
    if spec.eos_token and has_doubtful_end_token(config):
        config[CONFIRMED] = True
    return config


def _as_json(value: object) -> str:
    return orjson.dumps(value, option=orjson.OPT_INDENT_2).decode() + "\n"
