"""The embedded broker: a real Valkey or Redis server, private to one user and one run."""

import logging
import shutil
from pathlib import Path

from shardmill.broker.errors import BrokerError
from shardmill.broker.install import conda

log = logging.getLogger(__name__)

_PROGRAM = "valkey-server"


def server_command(socket: Path) -> list[str]:
    """Return the command for a private broker.

    It stores nothing: jobs resume from their folders.
    """
    listen = ["--port", "0", "--unixsocket", str(socket), "--unixsocketperm", "600"]
    return [server_program(), *listen, "--dir", str(socket.parent), "--save", ""]


def server_program() -> str:
    if on_path := shutil.which(_PROGRAM) or shutil.which("redis-server"):
        return on_path
    return str(conda.cached(_PROGRAM, _fetch) / "bin" / _PROGRAM)


def _fetch(folder: Path) -> None:
    log.info("Fetching %s from conda-forge into %s. This happens once.", _PROGRAM, folder)
    try:
        conda.install(_PROGRAM, folder)
    except conda.NotFetched as error:
        raise BrokerError(
            f"Cannot fetch {_PROGRAM} from conda-forge ({error}). "
            "Put it or redis-server on your PATH, or give a broker with --broker."
        ) from error
