"""Lets long work say how far it is, at the moments when it can pause or stop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[float], None]

_LISTENERS: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())


def checkpoint(share: float) -> None:
    """This share of the batch of records is done. Raises if the work should stop."""
    for listener in _LISTENERS.get():
        listener(share)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    with _heard_by(*_LISTENERS.get(), listener):
        yield


@contextmanager
def step_of(start: float, size: float) -> Iterator[None]:
    """What pulses in here is one step of the work, which starts at that share and has that size."""
    outer = _LISTENERS.get()

    def scaled(share: float) -> None:
        for listener in outer:
            listener(start + share * size)

    with _heard_by(scaled):
        yield


@contextmanager
def _heard_by(*listeners: Listener) -> Iterator[None]:
    token = _LISTENERS.set(listeners)
    try:
        yield
    finally:
        _LISTENERS.reset(token)
