"""The spec of map, which runs a user's own function."""

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue

from shardmill.broker.specs.rows import RecordSpec, Row


def _reference_to(function: Any) -> Any:
    """Return "MODULE:NAME" for a function, a class, or a name such as steps/clean.py:clean."""
    if callable(function):
        names = (getattr(function, name, "?") for name in ("__module__", "__qualname__"))
        function = ":".join(names)
    if not isinstance(function, str):
        return function
    path, _, name = function.partition(":")
    module = re.sub(r"\A\./|\.py\Z", "", path).replace("/", ".")
    if module == "__main__":
        raise ValueError(
            f"The workers cannot import {name} from the running script. Move it into a module of "
            "its own. Give MODULE:NAME, or the function itself."
        )
    if not all(map(str.isidentifier, [*module.split("."), name])):
        raise ValueError(
            f"--function cannot be {function}. Give MODULE:NAME, such as cleaning:clean, for a "
            "function or a class at the top level of a module that the workers can import."
        )
    return f"{module}:{name}"


if TYPE_CHECKING:
    Reference = str | Callable[..., Any]
else:
    Reference = Annotated[str, BeforeValidator(_reference_to)]


class MapRow(Row):
    """A row of map. The function's fields are its attributes, and its items."""

    def __getitem__(self, name: str) -> Any:
        """Return any field, also one whose name is no attribute's, or is a method's."""
        return self.id if name == "id" else (self.model_extra or {})[name]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Map(RecordSpec[MapRow]):
    """Run your own Python function on each record: to clean, filter, split or enrich it."""

    job = "map"
    queues = ("map", "map-gpu")
    implementation = "shardmill.tasks.jobs.map.job:MapJob"
    row = MapRow
    takes_whole_records = True

    function: Reference = Field(
        description="A function that takes a record as a dict, and returns a dict, None for no "
        "row, or a list of dicts. A class is built once in each process, and then called.",
        json_schema_extra={"metavar": "MODULE:NAME"},
    )
    batched: bool = Field(
        default=False,
        description="The function takes a list of records, and returns a list with a result "
        "for each.",
    )
    batch_size: int = Field(
        default=256, gt=0, le=100_000, description="The most records in a list of --batched."
    )
    options: Mapping[str, JsonValue] = Field(
        default_factory=dict,
        title="option",
        description="A keyword argument for the class or the function. Repeat it for more.",
        json_schema_extra={"metavar": "NAME=VALUE"},
    )
    queue: Literal["cpu", "gpu"] = Field(
        default="cpu", description="gpu runs the function in one process for each device."
    )

    @property
    def module(self) -> str:
        return str(self.function).partition(":")[0]

    @property
    def name(self) -> str:
        return str(self.function).partition(":")[2]

    @property
    def queue_name(self) -> str:
        """The module's own queue, which only the workers that have imported it serve."""
        return f"{'map-gpu' if self.queue == 'gpu' else 'map'}.{self.module}"

    @property
    def inapplicable(self) -> dict[str, str]:
        return {} if self.batched else {"batch_size": "is for --batched"}
