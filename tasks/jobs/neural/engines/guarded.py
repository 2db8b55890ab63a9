"""Run a program that cannot outlive this process, and neither can the processes that it starts."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from tempfile import TemporaryFile
from threading import Thread

from shardmill.tasks.api import GUARD

_STOP_SECONDS = 10
_TAIL_BYTES, _LAST_LINES, _ERROR_LINES, _LONGEST_LINE = 1 << 18, 10, 5, 400


class GuardedProgram:
    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        self._log = TemporaryFile("a+b")  # noqa: SIM115
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", GUARD, "shardmill-guard"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env=env,
                process_group=self._guard.pid,
            )
        except OSError:
            self._guard.communicate()
            raise
        self._watcher = Thread(target=self._clear_up, daemon=True)
        self._watcher.start()

    @property
    def status(self) -> int | None:
        """The program's exit status, or None while it runs."""
        return self._process.poll()

    def stop(self) -> None:
        """Ask the program to end, and then kill whatever is left."""
        self._process.terminate()
        self._watcher.join(_STOP_SECONDS)
        self._process.kill()
        self._watcher.join()
        self._log.close()

    def end_of_log(self) -> str:
        """Return the log's last lines, after its first errors, which usually name the cause."""
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), _TAIL_BYTES, max(size - _TAIL_BYTES, 0))
        lines = [line[:_LONGEST_LINE] for line in tail.decode(errors="replace").splitlines()]
        errors = [
            line for line in lines[:-_LAST_LINES] if re.search(r"\w(Error|Exception): ", line)
        ]
        return "\n".join([*errors[:_ERROR_LINES], *lines[-_LAST_LINES:]]) or "(It is empty.)"

    def _clear_up(self) -> None:
        """Kill the group once the program has ended. Its children may hold the GPU's memory."""
        self._process.wait()
        self._guard.communicate()
