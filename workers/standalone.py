"""`shardmill up`: the folder in which a one-machine cluster keeps its jobs and its passwords."""

import fcntl
import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from secrets import token_urlsafe
from urllib.parse import quote

from shardmill.broker.address import Address, reachable_name
from shardmill.broker.errors import BrokerError, UsageError
from shardmill.broker.install.embedded import server_program
from shardmill.broker.ledger.ledger import Ledger
from shardmill.broker.settings import Settings
from shardmill.workers.supervision import Program

_LONGEST_SOCKET = 100
_PATIENCE_SECONDS = 5  # For the processes of a killed cluster to end.
_START_SECONDS = 120  # A broker reads its jobs back first.


class Standalone:
    def __init__(self, folder: Path, host: str, port: int | None) -> None:
        """Prepare the folder. Without a `port`, the broker listens only on a private socket."""
        self._folder, self._host, self._port = folder, host, port
        self._socket = folder / "broker.sock"
        if port is None and len(os.fsencode(self._socket)) > _LONGEST_SOCKET:
            raise UsageError(
                f"{folder} is too long a path for a socket. Give a shorter --dir, or a --port."
            )
        folder.mkdir(0o700, parents=True, exist_ok=True)
        (folder / "jobs").mkdir(0o700, exist_ok=True)  # It holds the texts of requests too.
        #: What a client needs in its environment.
        self.variables = {"SHARDMILL_BROKER_URL": f"unix://{quote(str(self._socket))}"}
        self._password = Settings.load().password()
        if port is not None:
            self.variables = {"SHARDMILL_BROKER_URL": f"redis://{reachable_name(host)}:{port}/0"}
            if not self._password:
                file = self._password_file("broker")
                self.variables["SHARDMILL_BROKER_PASSWORD_FILE"] = str(file)
                self._password = file.read_text("utf-8").strip()

    @contextmanager
    def broker(self) -> Iterator[tuple[Address, Program]]:
        with (self._folder / "lock").open("w") as lock:
            self._lock(lock.fileno())
            if self._port is not None:
                check_port(self._host, self._port, "--port")
            self._write_private("broker.conf", self._configuration())
            os.environ.update(self.variables)
            command = [server_program(), str(self._folder / "broker.conf")]
            server = Program("broker", command, keeps=[lock.fileno()])
            try:
                yield self._ready(server), server
            finally:
                server.stop()

    def flower(self, port: int) -> tuple[Program, Path | None]:
        """Start Flower. Also return the file with its password, unless the settings have one."""
        check_port(self._host, port, "--flower-port")
        file = None if Settings.load().password_of_flower() else self._password_file("flower")
        env = os.environ | ({"SHARDMILL_FLOWER_PASSWORD_FILE": str(file)} if file else {})
        command = [sys.executable, "-P", "-m", "shardmill.cli", "flower"]
        return Program("Flower", [*command, "--host", self._host, "--port", str(port)], env), file

    def _lock(self, descriptor: int) -> None:
        """Lock the folder. The broker inherits the lock, so two brokers never write one file."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.1)
        raise UsageError(
            f"A cluster runs in {self._folder} already. Stop it, or give another --dir."
        )

    def _configuration(self) -> str:
        """Return the broker's configuration file.

        Arguments would show its password in the process list.
        """
        settings: dict[str, object] = {
            "dir": self._folder / "jobs",
            "logfile": "../broker.log",
            "save": "",
        }
        settings |= {"appendonly": "yes", "maxmemory-policy": "noeviction", "port": self._port or 0}
        settings |= {"requirepass": self._password or ""}
        if self._port is None:
            settings |= {"unixsocket": self._socket, "unixsocketperm": 600}
        else:
            settings |= {"bind": self._host}
        escaped = {
            name: "".join(f"\\x{byte:02x}" for byte in os.fsencode(str(value)))
            for name, value in settings.items()
        }
        return "".join(f'{name} "{value}"\n' for name, value in escaped.items())

    def _ready(self, server: Program) -> Address:
        address, deadline = Address.resolve(), time.monotonic() + _START_SECONDS
        with closing(Ledger(address)) as ledger:
            while server.status() is None and time.monotonic() < deadline:
                with suppress(BrokerError):
                    ledger.ping()
                    return address
                time.sleep(0.02)
        raise BrokerError(f"The broker did not start. {self._folder / 'broker.log'} says why.")

    def _password_file(self, service: str) -> Path:
        if not (file := self._folder / f"{service}-password").exists():
            self._write_private(file.name, token_urlsafe(24) + "\n")
        return file

    def _write_private(self, name: str, content: str) -> None:
        """Write a private file whole or not at all, so a full disk leaves no empty password."""
        staged = self._folder / f".{name}"
        staged.touch(0o600)
        staged.write_text(content, "utf-8")
        staged.replace(self._folder / name)


def check_port(host: str, port: int, option: str) -> None:
    try:
        socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UsageError(
            f"Cannot listen on {host}, port {port} ({cause}). Give another {option}."
        ) from None
