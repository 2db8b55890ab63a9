"""Find the function or the class that --function names, and give it its options."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from shardmill.broker.specs import Map
from shardmill.tasks.api import UsageError, raise_if_passing, some_of
from shardmill.tasks.jobs.map.blame import describe
from shardmill.tasks.jobs.map.importing import import_source
from shardmill.tasks.jobs.map.source import UserSource

UserFunction = Callable[[Any], Any]


class Target:
    """A user's function or class, checked against the job's options. Nothing is built yet."""

    def __init__(self, spec: Map, source: UserSource) -> None:
        self._spec, self._source = spec, source
        self._found = _find(spec, source)
        self._is_class = inspect.isclass(self._found)
        called = self._found.__call__ if self._is_class else self._found
        if self._is_class and not any("__call__" in vars(each) for each in self._found.__mro__):
            raise UsageError(f"The class {spec.function} needs a method __call__(self, record).")
        if inspect.iscoroutinefunction(called) or inspect.isasyncgenfunction(called):
            raise UsageError(
                f"{spec.function} is async. Give a plain function, which may call asyncio.run, "
                "best on a whole list with --batched."
            )
        self._options = self._checked_options()

    def build(self) -> UserFunction:
        if not self._is_class:
            return partial(self._found, **self._options) if self._options else self._found
        try:
            instance: UserFunction = self._found(**self._options)
        except (Exception, SystemExit) as error:
            if isinstance(error, Exception):
                raise_if_passing(error)
            cause = describe(error, self._source)
            raise UsageError(f"Building {self._spec.function} failed. {cause}") from error
        return instance

    def _checked_options(self) -> dict[str, Any]:
        signature, options = _signature_of(self._found), self._spec.options
        record: tuple[object, ...] = () if self._is_class else ({},)
        try:
            signature.bind(*record, **options)
        except TypeError as error:
            call = [*("record" for _ in record), *(f"{name}=…" for name in options)]
            raise UsageError(
                f"{self._spec.name}({', '.join(call)}) does not fit {self._spec.name}{signature}: "
                f"{error}. Each --option NAME=VALUE is a keyword argument."
            ) from None
        return {name: _typed(name, options[name], signature.parameters) for name in options}


def _find(spec: Map, source: UserSource) -> Any:
    def is_own(value: Any) -> bool:
        """Return whether a member is the module's own, and no import such as subprocess.Popen."""
        is_defined = inspect.isclass(value) or inspect.isroutine(value)
        return callable(value) and (not is_defined or value.__module__ in source.files)

    members = vars(import_source(source))
    if not is_own(members.get(spec.name)):
        own = [name for name, value in members.items() if is_own(value) and name[0] != "_"]
        raise UsageError(
            f"{spec.module} defines no function or class {spec.name}. "
            f"It has: {some_of(own) or 'none'}."
        )
    return members[spec.name]


def _signature_of(target: Any) -> inspect.Signature:
    try:
        return inspect.signature(target, eval_str=True)
    except NameError:  # An annotation names what only a type checker imports.
        return inspect.signature(target)


def _typed(name: str, value: Any, parameters: Mapping[str, inspect.Parameter]) -> Any:
    """Convert an option to its parameter's annotated type, or else to that of its default."""
    if (parameter := parameters.get(name)) is None:
        return value
    wanted = parameter.annotation
    if wanted is parameter.empty or isinstance(wanted, str):
        if not (isinstance(value, str) and isinstance(parameter.default, int | float)):
            return value
        wanted = bool if isinstance(parameter.default, bool) else int | float
    try:
        adapter = TypeAdapter(wanted)
        try:
            return adapter.validate_python(value)
        except ValidationError:
            if isinstance(value, str) and value.startswith(("[", "{")):
                return adapter.validate_json(value)
            raise
    except PydanticUserError:  # pydantic does not know the type.
        return value
    except ValidationError as invalid:
        problem = invalid.errors()[0]["msg"]
        raise UsageError(f"--option {name} cannot be {value!r}. {problem}.") from None
