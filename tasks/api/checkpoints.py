"""Checkpoints: the moments at which long work says how far it is, and can pause or stop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[float], None]

_LISTENERS: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())
#: Lends the device, where this thread has a turn on one.
LENDER: ContextVar[Callable[[], None]] = ContextVar("lender", default=lambda: None)


def checkpoint(share: float) -> None:
    """Report that this share of the current batch is done, at a moment when the work may pause.

    That has three effects. It shows progress and resets the watchdog. It raises if the job was
    cancelled. And on a device it lets a waiting request of `run` go first.
    """
    for listener in _LISTENERS.get():
        listener(share)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    with _heard_by(*_LISTENERS.get(), listener):
        yield


@contextmanager
def step_of(start: float, size: float) -> Iterator[None]:
    """Scale the checkpoints in this block to one step of the work, with its `start` and `size`."""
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


def share_device() -> None:
    """Let waiting calls of `run` have the device at once, since they can join this work's batch."""
    LENDER.get()()
