"""BPE training, written to be read. The tests hold the kernels to it.

Cut the text into words, and spell each word in symbols. Then, again and again, find the most
frequent pair of neighbouring tokens and join it into a new token:

    low lowest lower newest newer      (w, e) stands 4 times, more than any other pair
    low lo[we]st lo[we]r ne[we]st ...  now (l, o) leads, with 3
    [lo]w [lo][we]st [lo][we]r ...

This recounts every pair for every merge, so it suits kilobytes. The kernels get the same result
by updating only the counts that a merge changes.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise

from shardmill.broker.specs import TrainBpe
from shardmill.tasks.jobs.bpe.alphabets import Existing, Token, alphabet_for
from shardmill.tasks.jobs.bpe.patterns import LOWER, PATTERNS, UPPER
from shardmill.tasks.jobs.bpe.vocabulary import Vocabulary
from shardmill.tasks.jobs.encode.character_classes import character_classes

Word = tuple[Token, ...]
Pair = tuple[Token, Token]

_ESCAPES = {UPPER: "upper", LOWER: "lower", r"\p{L}": "letter", r"\p{N}": "number", r"\s": "space"}


def train(texts: Iterable[str], spec: TrainBpe) -> Vocabulary:
    words = Counter(word for text in texts for word in pretokenize(text, spec))
    return train_on_counts(words, spec)


def train_on_counts(
    counts: Mapping[str, int], spec: TrainBpe, base: Existing | None = None
) -> Vocabulary:
    """Train on words and their counts. With a `base`, words start as that tokenizer's tokens."""
    alphabet = base or alphabet_for(spec)
    words: dict[Word, int] = {
        tuple((s,) for s in alphabet.symbols(word)): n for word, n in counts.items()
    }
    vocabulary = Vocabulary(spec, {s for word in words for (s,) in word}, base)

    def rank(pair: Pair) -> tuple[int, int, int]:
        """Rank a pair: the highest count wins, and of equals the one with the oldest tokens."""
        return -pairs[pair], vocabulary.id_of(pair[0]), vocabulary.id_of(pair[1])

    def is_allowed(pair: Pair) -> bool:
        token = pair[0] + pair[1]
        length = len(alphabet.spell(token)) if base else len(token)
        fits = spec.max_token_length is None or length <= spec.max_token_length
        return (
            fits
            and pairs[pair] >= spec.min_frequency
            and not (base and alphabet.spell(token) in vocabulary.ids)
        )

    while vocabulary.room:
        pairs = count_pairs(words)
        best = min(filter(is_allowed, pairs), key=rank, default=None)
        if best is None:
            break
        vocabulary.add_merge(*map(alphabet.spell, best))
        words = {merge(word, best): count for word, count in words.items()}
    return vocabulary


def count_pairs(words: Mapping[Word, int]) -> Counter[Pair]:
    """Count the pairs of neighbours in all words. Pairs may overlap: `aaa` holds (a, a) twice."""
    pairs: Counter[Pair] = Counter()
    for word, count in words.items():
        for pair in pairwise(word):
            pairs[pair] += count
    return pairs


def merge(word: Word, pair: Pair) -> Word:
    """Join each occurrence of the pair, from the left: (a, a) turns `aaa` into `[aa]a`."""
    merged: list[Token] = []
    for token in word:
        if merged and (merged[-1], token) == pair:
            merged[-1] += token
        else:
            merged.append(token)
    return tuple(merged)


def pretokenize(text: str, spec: TrainBpe) -> Iterator[str]:
    """Yield the words of a text. No token ever crosses their edges."""
    for piece in _without(spec.special_tokens, text):
        yield from _regex(spec.pretokenizer).findall(piece)


def _without(special_tokens: Sequence[str], text: str) -> list[str]:
    longest_first = sorted(special_tokens, key=len, reverse=True)
    return re.split("|".join(map(re.escape, longest_first)), text) if special_tokens else [text]


@cache
def _regex(pretokenizer: str) -> re.Pattern[str]:
    r"""Compile a pattern with its classes written out: `re` has no \p{L}, and its \s is wider."""
    pattern = PATTERNS[pretokenizer].replace(r"\S", r"[^\s]")
    for escape, name in _ESCAPES.items():
        members = "".join(f"{chr(run[0])}-{chr(run[-1])}" for run in character_classes()[name])
        for before_repeat in "+*{|":
            pattern = pattern.replace(escape + before_repeat, f"[{members}]{before_repeat}")
        pattern = pattern.replace(escape, members)
    return re.compile(pattern)
