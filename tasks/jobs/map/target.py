"""Find the function or the class that --function names, and give it its options."""

import builtins
import inspect
from collections.abc import Callable
from contextlib import suppress
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, get_args, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from shardmill.broker.specs import Map
from shardmill.tasks.api import UsageError, declared_columns, raise_if_passing, some_of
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
        self._called = called = self._found.__call__ if self._is_class else self._found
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

    def row_columns(self) -> dict[str, Any]:
        """Return the Parquet columns that the return annotation declares, if it declares any."""
        waiting = [self._evaluated(inspect.signature(self._called).return_annotation)]
        while waiting:  # The row's type may stand in a list, or beside None.
            with suppress(NameError):
                if columns := declared_columns(waiting[0]):
                    return columns
            waiting += get_args(waiting.pop(0))
        return {}

    def _checked_options(self) -> dict[str, Any]:
        signature, options = inspect.signature(self._found), self._spec.options
        positional = [] if self._is_class else ["record"]
        try:
            signature.bind(*positional, **options)
        except TypeError as error:
            call = ", ".join([*positional, *(f"{name}=…" for name in options)])
            raise UsageError(
                f"{self._spec.name}({call}) does not fit {self._spec.name}{signature}: "
                f"{error}. Each --option NAME=VALUE is a keyword argument."
            ) from None
        typed = dict(options)
        for name in options.keys() & signature.parameters.keys():
            parameter = signature.parameters[name]
            wanted = self._evaluated(parameter.annotation) or _type_like(parameter.default)
            if wanted:
                typed[name] = _converted(name, options[name], wanted)
        return typed

    def _evaluated(self, annotation: Any) -> Any:
        """Return an annotation as a type, or None if it is missing or only a checker knows it."""
        if not isinstance(annotation, str):
            return None if annotation is inspect.Parameter.empty else annotation
        holder = SimpleNamespace(__annotations__={"it": annotation})
        with suppress(NameError, AttributeError, SyntaxError, TypeError):
            return get_type_hints(holder, vars(inspect.getmodule(self._found) or builtins))["it"]
        return None


def _find(spec: Map, source: UserSource) -> Any:
    def is_own(value: Any) -> bool:
        """Return whether a member is the module's own, and no import such as subprocess.Popen."""
        is_defined = inspect.isclass(value) or inspect.isroutine(value)
        return callable(value) and (not is_defined or value.__module__ in source.files)

    members = vars(import_source(source))
    if not is_own(members.get(spec.name)):
        own = [name for name, value in members.items() if is_own(value) and name[0] != "_"]
        own.sort(key=lambda name: -SequenceMatcher(None, name, spec.name).ratio())
        raise UsageError(
            f"{spec.module} defines no function or class {spec.name}. "
            f"It has: {some_of(own) or 'none'}."
        )
    return members[spec.name]


def _type_like(default: Any) -> Any:
    """Return the type that a parameter's default suggests. Any number may replace a number."""
    if isinstance(default, bool | list | tuple | set | frozenset | dict | Path):
        return Path if isinstance(default, Path) else type(default)
    return int | float if isinstance(default, int | float) else None


def _converted(name: str, value: Any, wanted: Any) -> Any:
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
