"""Ask a sequence-to-sequence model for a task, such as a summary, and lose no character to it.

T5 has one token for all the characters that it cannot spell, such as "<", "Ł" and "Ö". Where it
writes that token, the character is looked up in what it was given. If that fails, so does the text.
"""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from shardmill.tasks.jobs.neural.text.reader import UNKNOWN, Input
from shardmill.tasks.jobs.neural.text.windows import windows_of

if TYPE_CHECKING:
    from shardmill.tasks.jobs.neural.models.model import Model

_OF_THE_SEARCH = ("num_beams", "early_stopping", "length_penalty", "no_repeat_ngram_size")


class Unknown(NamedTuple):
    """A run of characters that the model cannot spell, and the character on either side."""

    text: str
    before: str
    after: str


class Piece(NamedTuple):
    input: Input
    unknown: list[Unknown]


class Output(NamedTuple):
    text: str
    #: By itself, and not at the limit on tokens.
    has_ended: bool
    #: What the model could not spell of its input, and has left out.
    dropped: list[str]


class Seq2Seq:
    def __init__(
        self, model: "Model", task: dict[str, Any], beams: int | None, letters: Mapping[str, str]
    ) -> None:
        """`task` is one of the model's "task_specific_params". T5 needs the prefix in it.

        `letters` are those that it lacks of the language it writes, each with what may follow it.
        """
        self._model, self._reader = model, model.reader
        self._prefix: list[int] = self._reader.tokens(task.get("prefix", "").strip()).ids.tolist()
        self._search = {name: task[name] for name in _OF_THE_SEARCH if name in task}
        self._search |= {"num_beams": beams} if beams else {}
        self._letters = letters

    def pieces(self, text: str, window: int, lead: str = "") -> list[Piece]:
        """Return the whole text in as few pieces as fit, each after the words of `lead`."""
        tokens, pieces = self._reader.tokens(text), []
        prefix = self._prefix + self._reader.tokens(lead).ids.tolist()
        for each in windows_of(tokens, self._reader.room(window) - len(prefix)):
            ids = tokens.within(each)
            spans = (
                tokens.span(n, n)
                for n, i in zip(each, ids, strict=True)
                if i == self._reader.unknown
            )
            unknown = [
                Unknown(text[a:b], text[max(a - 1, 0) : a], text[b : b + 1]) for a, b in spans
            ]
            pieces.append(Piece(self._reader.wrap(prefix + ids), unknown))
        return pieces

    def run(
        self, pieces: Sequence[Piece], longest: int, banned: Sequence[str] = ()
    ) -> list[Output | Exception]:
        """Return what the model writes for each piece, without using the `banned` words."""
        search = dict(self._search)
        if banned:
            search["bad_words_ids"] = [self._reader.tokens(word).ids.tolist() for word in banned]
        written = self._model.decode([piece.input for piece in pieces], longest, search)
        return [
            tokens if isinstance(tokens, Exception) else self._read(tokens, piece.unknown, longest)
            for piece, tokens in zip(pieces, written, strict=True)
        ]

    def _read(self, tokens: list[int], unknown: list[Unknown], longest: int) -> Output | Exception:
        whole = self._reader.text_of(tokens).strip()
        text, *rest = whole.split(UNKNOWN) if self._reader.unknown in tokens else [whole]
        dropped = [each.text for each in unknown]
        for place, following in enumerate(rest):
            near = {u.text for u in unknown if u.before == text[-1:] and u.after == following[:1]}
            own = {letter for letter, then in self._letters.items() if re.match(then, following)}
            fits = {unknown[place].text} if len(rest) == len(unknown) else near or own
            if len(fits) != 1:
                where = f"{text[-15:]}{UNKNOWN}{following[:15]}"
                return ValueError(f'The model cannot spell "{where}". Choose another --model.')
            [found] = fits
            text += found + following
            if found in dropped:
                dropped.remove(found)
        # A model may be made to end at its last token, so an end there is not its own.
        return Output(text, not self._model.ends.isdisjoint(tokens[1:longest]), dropped)
