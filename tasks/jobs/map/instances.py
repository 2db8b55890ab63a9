"""The users' functions and instances that a process has built, for units and requests alike."""

import gc
from typing import NamedTuple

from shardmill.broker.specs import Map
from shardmill.tasks.api import as_json
from shardmill.tasks.jobs.map.importing import import_source
from shardmill.tasks.jobs.map.source import UserSource
from shardmill.tasks.jobs.map.target import Target, UserFunction

_MOST_KEPT = 2  # Each may hold a model.


class _Built(NamedTuple):
    digest: str
    options: bytes
    function: UserFunction


class Instances:
    """Holds the only reference to each instance, so an old model is freed before a new loads."""

    def __init__(self) -> None:
        #: By the function's name, the oldest first.
        self._built: dict[str, _Built] = {}

    def has(self, spec: Map, source: UserSource) -> bool:
        built = self._built.get(str(spec.function))
        return built is not None and built[:2] == (source.digest, as_json(dict(spec.options)))

    def get(self, spec: Map, source: UserSource) -> UserFunction:
        name = str(spec.function)
        if self.has(spec, source):
            import_source(source)  # The function may import its helpers only when it is called.
        else:
            self.drop(name)
            if len(self._built) == _MOST_KEPT:
                self.drop(next(iter(self._built)))
            function = Target(spec, source).build()
            self._built[name] = _Built(source.digest, as_json(dict(spec.options)), function)
        return self._built[name].function

    def drop(self, name: str) -> None:
        if self._built.pop(name, None):
            gc.collect()  # A network's modules refer to each other.
