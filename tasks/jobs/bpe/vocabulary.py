"""The result of training: tokens with their ids, and the merges in order."""

from collections.abc import Iterable

from shardmill.broker.specs import TrainBpe
from shardmill.tasks.api import UsageError
from shardmill.tasks.jobs.bpe.alphabets import Existing, Token, alphabet_for


class Vocabulary:
    """The tokens so far.

    Ids go to the special tokens, then to the alphabet, then to the merges.

    Every merge makes a new token. A stretch of text that becomes one token was never merged with
    its surroundings, so it went through the same merges wherever it stood: no token can be
    reached in two ways. A `base` may hold tokens that its merges never make. Those pairs are left.
    """

    def __init__(
        self, spec: TrainBpe, symbols_seen: Iterable[int], base: Existing | None = None
    ) -> None:
        self.spec = spec
        self.alphabet = base or alphabet_for(spec)
        self.ids = dict(base.ids) if base else {t: n for n, t in enumerate(spec.special_tokens)}
        self._old_merges = base.merges if base else []
        self.new_merges: list[tuple[str, str]] = []
        for symbol in self.alphabet.members(symbols_seen):
            # A special token of one character, such as "|", shares its id with that symbol.
            self.ids.setdefault(self.alphabet.spell((symbol,)), len(self.ids))
        self.size = base.last_symbol if base else len(self.ids)
        if self.size > min(spec.sizes):
            raise UsageError(
                f"A vocabulary of {min(spec.sizes):,} is smaller than this corpus's alphabet. "
                f"Run again with --overwrite and a --vocab-size of {self.size} or more."
            )

    @property
    def merges(self) -> list[tuple[str, str]]:
        return self._old_merges + self.new_merges

    @property
    def room(self) -> int:
        """How many more merges fit into the vocabulary."""
        return self.spec.largest_size - self.size

    def id_of(self, token: Token) -> int:
        return self.ids[self.alphabet.spell(token)]

    def add_merge(self, left: str, right: str) -> str:
        """Return the new token."""
        self.new_merges.append((left, right))
        self.ids[token := self.alphabet.join(left, right)] = self.size
        self.size += 1
        return token
