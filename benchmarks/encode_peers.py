"""Encode with a peer, as its users would: encode_peers.py PEER TOKENIZER_JSON OUT FILE...

OUT gets what our .bin files hold: each record's ids and then the end token, as uint16.
"""

import json
import os
import sys
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from bpe_peers import SPECIAL_TOKENS, texts_of

Encode = Callable[[list[str]], Iterable[Any]]

BATCH = 1000


def with_tokenizers(config: dict[str, Any]) -> Encode:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(json.dumps(config))
    tokenizer.encode_special_tokens = True
    return lambda texts: (each.ids for each in tokenizer.encode_batch_fast(texts))


def with_tiktoken(config: dict[str, Any]) -> Encode:
    import tiktoken

    from shardmill.tasks.jobs.bpe.alphabets import Bytes
    from shardmill.tasks.jobs.bpe.patterns import PATTERNS

    byte_of = {Bytes().spell((symbol,)): byte for byte, symbol in enumerate(Bytes.SYMBOL_OF_BYTE)}
    vocabulary = config["model"]["vocab"].items()
    ranks = {
        bytes(map(byte_of.__getitem__, t)): n for t, n in vocabulary if t not in SPECIAL_TOKENS
    }
    if config["pre_tokenizer"]["type"] == "ByteLevel":
        pattern = PATTERNS["gpt2"]
    else:
        pattern = config["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"]
    encoding = tiktoken.Encoding("ours", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    threads = len(os.sched_getaffinity(0))
    return lambda texts: encoding.encode_ordinary_batch(texts, num_threads=threads)


def with_gigatoken(config: dict[str, Any], files: list[Path], out: Path, eos: int) -> None:
    """At its fastest: it reads and parses the files itself."""
    import awkward
    import gigatoken

    tokenizer = gigatoken.Tokenizer.from_json(json.dumps({**config, "added_tokens": []}))
    with out.open("wb") as tokens:
        for path in files:
            rows = tokenizer.encode_files(gigatoken.JsonlFileSource([str(path)], field="text"))
            ids, ends = np.asarray(awkward.flatten(rows)), np.cumsum(np.asarray(awkward.num(rows)))
            np.insert(ids.astype("<u2"), ends, eos).tofile(tokens)


def main(peer: str, tokenizer_json: str, out: str, *names: str) -> None:
    config, files = json.loads(Path(tokenizer_json).read_bytes()), list(map(Path, names))
    eos = config["model"]["vocab"][SPECIAL_TOKENS[0]]
    if peer == "gigatoken":
        with_gigatoken(config, files, Path(out), eos)
        return
    encode, texts = (
        {"tokenizers": with_tokenizers, "tiktoken": with_tiktoken}[peer](config),
        texts_of(files),
    )
    with Path(out).open("wb") as tokens:
        while batch := list(islice(texts, BATCH)):
            for ids in encode(batch):
                ids.append(eos)
                tokens.write(np.array(ids, "<u2").tobytes())


if __name__ == "__main__":
    main(*sys.argv[1:])
