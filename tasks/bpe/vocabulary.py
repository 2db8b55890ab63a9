"""The result of training: tokens with their ids, and the merges in order."""

from collections.abc import Iterable

from shardmill.broker.errors import UsageError
from shardmill.broker.specs import TrainBpe
from shardmill.tasks.bpe.alphabets import Token, alphabet_for


class Vocabulary:
    """Ids go to the special tokens, then to the alphabet, then to the merges.

    Every merge makes a new token. A stretch of text that becomes one token was never merged with
    its surroundings, so it went through the same merges wherever it stood: no token can be
    reached in two ways.
    """

    def __init__(self, spec: TrainBpe, symbols_seen: Iterable[int]) -> None:
        self.spec = spec
        self.alphabet = alphabet_for(spec)
        self.ids = {token: index for index, token in enumerate(spec.special_tokens)}
        self.merges: list[tuple[str, str]] = []
        for symbol in self.alphabet.members(symbols_seen):
            # A special token of one character, such as "|", shares its id with that symbol.
            self.ids.setdefault(self.alphabet.spell((symbol,)), len(self.ids))
        if self.room < 0:
            raise UsageError(
                f"A vocabulary of {spec.vocab_size:,} is smaller than this corpus's alphabet. "
                f"Run again with --overwrite and a --vocab-size of {len(self.ids)} or more."
            )

    @property
    def room(self) -> int:
        """How many more merges fit."""
        return self.spec.vocab_size - len(self.ids)

    def id_of(self, token: Token) -> int:
        return self.ids[self.alphabet.spell(token)]

    def add_merge(self, left: Token, right: Token) -> None:
        self.merges.append((self.alphabet.spell(left), self.alphabet.spell(right)))
        self.ids[self.alphabet.spell(left + right)] = len(self.ids)
