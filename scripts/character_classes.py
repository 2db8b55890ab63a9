"""Print encode's character_classes.txt, by asking tokenizers' regex engine about each code point.

Python's `unicodedata`, the `regex` package and Oniguruma each know another version of Unicode.
Oniguruma will apply the tokenizer, so its classes are the ones to train with.
"""

from itertools import groupby

import tokenizers
from tokenizers.pre_tokenizers import Split

CLASSES = {"letter": r"\p{L}", "number": r"\p{N}", "space": r"\s", "unassigned": r"\p{Cn}"}
CLASSES |= {"upper": r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", "lower": r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"}


def members(pattern: str) -> list[int]:
    everything = "".join(chr(code) for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF)
    keep_matches = Split(tokenizers.Regex(pattern), "removed", invert=True)
    pieces = keep_matches.pre_tokenize_str(everything)
    return [ord(character) for piece, _ in pieces for character in piece]


def main() -> None:
    print(f"# Written by scripts/character_classes.py with tokenizers {tokenizers.__version__}.")
    for name, pattern in CLASSES.items():
        for _, run in groupby(enumerate(members(pattern)), lambda pair: pair[1] - pair[0]):
            codes = [code for _, code in run]
            print(f"{name} {codes[0]:04X} {codes[-1]:04X}")


if __name__ == "__main__":
    main()
