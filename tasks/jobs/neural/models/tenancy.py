"""Hand a machine's GPUs back and forth between vLLM and the models in the workers.

vLLM takes nearly all of a GPU's memory, so it needs the GPU alone. Each side keeps its models until
the other asks, and leaves once it is idle. A lock on a file for each GPU says who has it, and the
time of another file that somebody waits. So a process that dies holds nothing.
"""

import fcntl
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from math import inf
from pathlib import Path
from threading import Lock, Thread

from shardmill.tasks.api import Device, Overloaded, Settings, checkpoint

#: Between two units of one job, less time passes.
IDLE_SECONDS = 2.0
_PATIENCE_SECONDS, _LOOK_SECONDS = 10.0, 0.25


class Users:
    """Counts the threads that use a model, and knows when the last one left."""

    def __init__(self) -> None:
        self._lock, self._count, self._left = Lock(), 0, -inf

    @property
    def seconds_until_idle(self) -> float:
        """The least time until it counts as unused, or 0 if it does."""
        with self._lock:
            since = 0 if self._count else time.monotonic() - self._left
        return max(IDLE_SECONDS - since, 0)

    def enter(self) -> None:
        with self._lock:
            self._count += 1

    def leave(self) -> None:
        with self._lock:
            self._count, self._left = self._count - 1, time.monotonic()


class Tenancy:
    def __init__(self, device: Device, leave: Callable[[], object], *, is_vllm: bool) -> None:
        """`leave` frees the memory. It is called in another thread, while nothing is in use."""
        folder = Settings.load().cache_dir / "gpus"
        pins = device.pin.split(",") if device.kind == "cuda" else []
        self._files = [folder / f"{socket.gethostname()}-{pin.replace('/', '-')}" for pin in pins]
        self._leave, self._is_vllm = leave, is_vllm
        self._lock, self._users = Lock(), Users()
        self._held: ExitStack | None = None

    @contextmanager
    def using(self) -> Iterator[None]:
        """Hold the GPUs. Raise `Overloaded` if the other side goes on working."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not self._enter():
            if time.monotonic() > deadline:
                other = "another model" if self._is_vllm else "vLLM"
                raise Overloaded(f"The GPU is busy with {other}. Try again later.")
            checkpoint(0)
            time.sleep(_LOOK_SECONDS)
        try:
            yield
        finally:
            self._users.leave()

    def _enter(self) -> bool:
        with self._lock:
            if self._files and not self._held and not self._take():
                return False
            self._users.enter()
            return True

    def _take(self) -> bool:
        how = (fcntl.LOCK_EX if self._is_vllm else fcntl.LOCK_SH) | fcntl.LOCK_NB
        with ExitStack() as held:
            for file in self._files:
                file.parent.mkdir(parents=True, exist_ok=True)
                try:
                    fcntl.flock(held.enter_context(file.open("a+")), how)
                except BlockingIOError:
                    _wish_for(file).touch()
                    return False
            self._held = held.pop_all()
        seen = list(map(_time_of_wish, self._files))
        Thread(target=self._leave_when_asked, args=[seen], daemon=True).start()
        return True

    def _leave_when_asked(self, seen: list[int]) -> None:
        while self._held:
            time.sleep(4 * _LOOK_SECONDS)
            before, seen = seen, list(map(_time_of_wish, self._files))
            with self._lock:
                if seen != before and not self._users.seconds_until_idle:
                    self._leave()
                    self._held.close()
                    self._held = None
                    return


def _wish_for(file: Path) -> Path:
    return file.with_name(f"{file.name}.wanted")


def _time_of_wish(file: Path) -> int:
    with suppress(FileNotFoundError):
        return _wish_for(file).stat().st_mtime_ns
    return 0
