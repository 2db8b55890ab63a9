"""The processes of a local cluster, which cannot outlive the process that made them.

They run in a group of their own, so Ctrl-C does not reach them. The group's leader is a guard
(`broker/guard.py`). A second shell waits for that one, and removes the scratch folder once nothing
writes there.

This module imports no library, so that a command can start a worker before it loads its own.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from shardmill.broker.guard import GUARD
from shardmill.workers.streams import IS_LOCAL

Process = subprocess.Popen[bytes]

#: A killed process may still finish the system call that it is in.
_SWEEPER = 'trap "" HUP INT TERM; read _; rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }'
_MAX_SOCKET_FOLDER = 60  # A socket's whole path must fit in about 100 bytes.
_STDERR = 2


class ProcessGroup:
    #: A group whose first worker is loading already, until a cluster takes it.
    _early: "ProcessGroup | None" = None

    def __init__(self, *, with_worker: bool = False) -> None:
        _fill_closed_streams()
        is_short = len(os.fsencode(tempfile.gettempdir())) <= _MAX_SOCKET_FOLDER
        self.folder = Path(tempfile.mkdtemp(prefix="shardmill-", dir=None if is_short else "/tmp"))
        self._log = self.folder / "log"
        guard = _shell([GUARD, "shardmill-guard"], subprocess.PIPE)
        sweeper = _shell([_SWEEPER, "shardmill-sweeper", str(self.folder)], guard.stdout)
        self._processes = [guard, sweeper]
        self._waiting_worker = self._new_worker() if with_worker else None
        os.register_at_fork(after_in_child=self._disown)

    @classmethod
    def start_early(cls) -> None:
        """Start a worker now, for the next cluster. If none is made, it ends with this process."""
        cls._early = cls(with_worker=True)

    @classmethod
    def take(cls) -> "ProcessGroup":
        """Return the group that was started early, or else a new one."""
        group, cls._early = cls._early, None
        return group or cls()

    @property
    def is_open(self) -> bool:
        return bool(self._processes)

    def start_worker(self, order: object) -> Process:
        """Start a worker with an order, as `workers/__main__.py` takes it."""
        worker, self._waiting_worker = self._waiting_worker or self._new_worker(), None
        assert worker.stdin
        with suppress(BrokenPipeError), worker.stdin:  # If it has ended, the log says why.
            worker.stdin.write(json.dumps(order).encode())
        return worker

    def start(
        self, command: list[str], stdin: int = subprocess.DEVNULL, stdout: int | None = None
    ) -> Process:
        # Killed, the processes cannot tidy up, so their scratch files lie in our folder.
        # With a fixed seed, a user's `hash` and the order of a set are the same after a resume.
        env = {"PYTHONHASHSEED": "0", **os.environ, "TMPDIR": str(self.folder), IS_LOCAL: "1"}
        with self._log.open("ab") as log:
            process = subprocess.Popen(
                command,
                stdin=stdin,
                stdout=stdout or log,
                stderr=log,
                env=env,
                process_group=self._processes[0].pid,
            )
        self._processes.append(process)
        return process

    def cause_of_end(self, process: Process) -> str:
        if process.returncode and process.returncode < 0:
            return f"by signal {-process.returncode}"
        return self._log.read_text(errors="replace").strip().rpartition("\n")[2]

    def close(self) -> None:
        """Kill all processes, which is quick and safe at any moment."""
        processes, self._processes = self._processes, []
        if processes:
            guard = processes[0]
            with suppress(ProcessLookupError, PermissionError):  # The latter: macOS, all dead.
                os.killpg(guard.pid, signal.SIGKILL)  # Unreaped, so that id is still ours.
            for process in processes:
                process.communicate()
            shutil.rmtree(self.folder, ignore_errors=True)  # In case the sweeper was killed.

    def _new_worker(self) -> Process:
        command = [sys.executable, "-P", "-m", "shardmill.workers"]
        return self.start(command, subprocess.PIPE, _STDERR)  # Our own stdout is for rows.

    def _disown(self) -> None:
        """Forget the group in a forked child, which must not keep its pipe open or stop it."""
        processes, self._processes = self._processes, []
        if processes and processes[0].stdin:
            processes[0].stdin.close()


def _fill_closed_streams() -> None:
    """Else the guard's pipe could become our stderr, which the workers inherit and hold open."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _STDERR:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _shell(script: list[str], stdin: int | IO[bytes] | None) -> Process:
    """Start a shell as the leader of a new process group. Its stdout closes when it ends."""
    return subprocess.Popen(
        ["/bin/sh", "-c", *script],
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )
