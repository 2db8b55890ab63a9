"""A classic vocabulary, restated so that tokenizers can apply it.

tokenizers has no separate end symbol. But no word holds a space, so a space can play that part.
"""

import json
import re
from collections.abc import Mapping

from shardmill.broker.specs import END_OF_WORD

END = " "

_ESCAPED = re.compile(r"<\\(?=\\*/w>)")


def as_tokenizer_json(ids: Mapping[str, int], merges_text: str) -> bytes:
    merges = [line.split(" ") for line in merges_text.replace("\r\n", "\n").split("\n")[1:] if line]
    merges = [[_unspelled(left), _unspelled(right)] for left, right in merges]
    made = {left + right for left, right in merges}
    vocabulary: dict[str, int] = {}
    special: dict[str, int] = {}
    for token, token_id in ids.items():
        text = _unspelled(token)
        is_learned = text in made or token == END_OF_WORD or (len(token) == 1 and token != END)
        if is_learned:
            vocabulary[text] = token_id
        else:
            special[token] = token_id
    words = {"type": "Split", "pattern": {"String": END}, "behavior": "MergedWithPrevious"}
    return json.dumps(
        {
            "version": "1.0",
            "pre_tokenizer": {**words, "invert": False},
            # No merge leads to a special token, so text that spells one stays text.
            "model": {"type": "BPE", "vocab": special | vocabulary, "merges": merges},
        }
    ).encode()


def _unspelled(token: str) -> str:
    text = token.removesuffix(END_OF_WORD)
    return _ESCAPED.sub("<", text) + END * (text != token)
