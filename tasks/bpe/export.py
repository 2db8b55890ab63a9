"""A trained vocabulary as the files that tokenizers and transformers load."""

import json
from collections.abc import Mapping, Sequence

from shardmill.broker.specs import TrainBpe
from shardmill.tasks.bpe.patterns import PATTERNS

Merges = Sequence[tuple[str, str]]


def file_names(spec: TrainBpe) -> list[str]:
    return list(files_of(spec, dict.fromkeys(spec.special_tokens, 0), []))


def files_of(spec: TrainBpe, ids: Mapping[str, int], merges: Merges) -> dict[str, str]:
    files = {
        "vocab.json": _as_json(ids),
        "merges.txt": "#version: 0.2\n" + "".join(f"{left} {right}\n" for left, right in merges),
    }
    if spec.pretokenizer == "classic":
        return files
    return {
        "tokenizer.json": _as_json(_tokenizer(spec, ids, merges)),
        "tokenizer_config.json": _as_json(_config(spec)),
        **files,
    }


def _tokenizer(spec: TrainBpe, ids: Mapping[str, int], merges: Merges) -> dict[str, object]:
    byte_level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": False,
    }
    split = {
        "type": "Split",
        "pattern": {"Regex": PATTERNS[spec.pretokenizer]},
        "behavior": "Isolated",
        "invert": False,
    }
    verbatim = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [
            {"id": ids[token], "content": token, **verbatim, "special": True}
            for token in spec.special_tokens
        ],
        "normalizer": None,
        "pre_tokenizer": (
            {**byte_level, "use_regex": True}  # GPT-2's pattern, in the form that all tools know.
            if spec.pretokenizer == "gpt2"
            else {"type": "Sequence", "pretokenizers": [split, byte_level]}
        ),
        "post_processor": byte_level,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "dropout": None,
            "unk_token": None,
            "continuing_subword_prefix": None,
            "end_of_word_suffix": None,
            "fuse_unk": False,
            "byte_fallback": False,
            "ignore_merges": False,
            "vocab": ids,
            "merges": merges,
        },
    }


def _config(spec: TrainBpe) -> dict[str, object]:
    config: dict[str, object] = {
        # A model's own class, such as GPT2Tokenizer, would replace the pre-tokenizer in silence.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "clean_up_tokenization_spaces": False,
    }
    if spec.special_tokens:
        config["eos_token"], *others = spec.special_tokens
        config["additional_special_tokens"] = others
    return config


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2) + "\n"
