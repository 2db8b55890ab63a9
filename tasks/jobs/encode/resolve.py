"""Find a tokenizer by its folder, file or hub name, and fix all that encoding depends on."""

import json
import posixpath
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from typing import Any

from tokenizers import Tokenizer

from shardmill.broker.specs import END_OF_WORD, Encode
from shardmill.tasks.api import (
    MANIFEST,
    OWNER,
    Preparation,
    UsageError,
    confine,
    exists,
    locate,
    raise_if_passing,
    some_of,
)
from shardmill.tasks.jobs.encode.classic import as_tokenizer_json
from shardmill.tasks.jobs.encode.recorded_end import check_end_token

#: Gives one of a tokenizer's files by its name, or None.
Fetch = Callable[[str], bytes | None]

_CHOICES = "Give a folder from train-bpe, a tokenizer.json, or a name on the Hugging Face Hub."


def find_tokenizer(spec: Encode) -> Preparation:
    name = spec.tokenizer
    fetch, revision = files_of_tokenizer(name)
    model = fetch("tokenizer.json")
    is_classic = model is None
    try:
        model = model or _classic(fetch)
        tokenizer = Tokenizer.from_buffer(model) if model else None
    except Exception as error:  # tokenizers raises nothing narrower.
        raise_if_passing(error)
        raise UsageError(f"{name} is not a tokenizer ({error}). {_CHOICES}") from error
    if not model or not tokenizer:
        raise UsageError(f"There is no tokenizer at {name}. {_CHOICES}")

    digests = {"tokenizer": sha256(model).hexdigest()}
    settings: dict[str, Any] = {"classic": is_classic, "revision": revision}
    if spec.format == "megatron":
        eos_id = _eos_id(spec, tokenizer, fetch)
        largest = max(tokenizer.get_vocab().values())
        settings |= {"eos_id": eos_id, "dtype": "uint16" if largest < 2**16 else "int32"}
        digests["end-of-text token"] = str(eos_id)
    return Preparation(digests, settings, model)


def files_of_tokenizer(name: str) -> tuple[Fetch, str | None]:
    """Return a function that fetches a tokenizer's files, and its commit if it is on the hub."""
    return (_from_storage(name), None) if name.startswith("/") or "://" in name else _from_hub(name)


def _classic(fetch: Fetch) -> bytes | None:
    vocabulary, merges = fetch("vocab.json"), fetch("merges.txt")
    if vocabulary and merges and END_OF_WORD in (ids := json.loads(vocabulary)):
        return as_tokenizer_json(ids, merges.decode("utf-8-sig"))
    return None


def _from_storage(url: str) -> Fetch:
    fs, path = locate(url)
    paths = {"tokenizer.json": path} if exists(fs, path) and fs.info(path)["type"] == "file" else {}
    folder = posixpath.dirname(path) if paths else path
    if exists(fs, f"{folder}/{OWNER}") and not exists(fs, f"{folder}/{MANIFEST}"):
        raise UsageError(f"The job that trains {url} is not finished. Finish it first.")
    # The files beside a tokenizer under another name may belong to another tokenizer.
    is_alone = paths and posixpath.basename(path) != "tokenizer.json"

    def fetch(name: str) -> bytes | None:
        if name in paths or not is_alone:
            confine(url if name in paths else f"{url.removesuffix('/tokenizer.json')}/{name}")
            with suppress(FileNotFoundError):
                content: bytes = fs.cat_file(paths.get(name, f"{folder}/{name}"))
                return content.removeprefix(b"\xef\xbb\xbf")
        return None

    return fetch


def _from_hub(name: str) -> tuple[Fetch, str]:
    from shardmill.tasks.api import hub

    commit = hub.commit_of(name, None, "tokenizer.json")
    return lambda file: hub.read_if_there(name, commit, file), commit


def _eos_id(spec: Encode, tokenizer: Tokenizer, fetch: Fetch) -> int:
    """Return the token that the user or the tokenizer's own files name. Never a guess."""

    def setting(file: str, key: str) -> Any:
        return json.loads(fetch(file) or "{}").get(key)

    token = spec.eos_token
    if token is None:
        check_end_token(spec.tokenizer, json.loads(fetch("tokenizer_config.json") or "{}"))
    for file in ("tokenizer_config.json", "special_tokens_map.json"):
        token = setting(file, "eos_token") if token is None else token
    if token is None:
        eos_id = setting("config.json", "eos_token_id")
        if isinstance(eos_id, int) and eos_id >= 0 and tokenizer.id_to_token(eos_id):
            return eos_id
        raise UsageError(f"{spec.tokenizer} names no end-of-text token. Give one with --eos-token.")
    text = token["content"] if isinstance(token, dict) else token
    if (found := tokenizer.token_to_id(text)) is None:
        special = [added.content for added in tokenizer.get_added_tokens_decoder().values()]
        raise UsageError(
            f"{spec.tokenizer} has no token {text!r}. Choose one with --eos-token. "
            f"Its special tokens: {some_of(special) or 'none'}."
        )
    return int(found)
