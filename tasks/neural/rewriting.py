"""How a sequence-to-sequence model wants to be asked for a task, such as a summary."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from shardmill.tasks.neural.reader import Input
from shardmill.tasks.neural.windows import windows_of

if TYPE_CHECKING:
    from shardmill.tasks.neural.model import Model

_OF_THE_SEARCH = ("num_beams", "early_stopping", "length_penalty", "no_repeat_ngram_size")


class Rewriter:
    def __init__(self, model: "Model", task: dict[str, Any], beams: int | None) -> None:
        """`task` is one of the model's "task_specific_params". T5 needs the prefix in it."""
        self._model, self._reader = model, model.reader
        self._prefix: list[int] = self._reader.tokens(task.get("prefix", "").strip()).ids.tolist()
        self._search = {name: task[name] for name in _OF_THE_SEARCH if name in task}
        self._search |= {"num_beams": beams} if beams else {}

    def inputs(self, text: str, window: int) -> list[Input]:
        """The whole text, in as few pieces as fit."""
        tokens = self._reader.tokens(text)
        windows = windows_of(tokens, self._reader.room(window) - len(self._prefix))
        return [self._reader.wrap(self._prefix + tokens.within(each)) for each in windows]

    def run(self, inputs: Sequence[Input], longest: int) -> list[tuple[str, bool] | Exception]:
        return self._model.rewrites(inputs, longest, self._search)
