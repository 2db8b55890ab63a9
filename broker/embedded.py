"""The embedded broker: a real Valkey or Redis server, private to one user and one run."""

import asyncio
import logging
import shutil
import subprocess
import sys
from pathlib import Path

from shardmill.broker.errors import BrokerError
from shardmill.broker.settings import Settings

log = logging.getLogger(__name__)


def server_command(socket: Path) -> list[str]:
    """It keeps nothing on disk: a job resumes from its output folder."""
    listen = ["--port", "0", "--unixsocket", str(socket), "--unixsocketperm", "600"]
    return [server_program(), *listen, "--dir", str(socket.parent), "--save", ""]


def server_program() -> str:
    return shutil.which("valkey-server") or shutil.which("redis-server") or _fetched()


def _fetched() -> str:
    from filelock import FileLock

    prefix = Settings.load().cache_dir.absolute() / "valkey"
    complete = prefix / "complete"
    if not complete.exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(prefix.with_suffix(".lock")):
            if not complete.exists():
                _fetch(prefix)
                complete.touch()
    return str(prefix / "bin" / "valkey-server")


def _fetch(prefix: Path) -> None:
    """Fetch in a process of its own, since the caller may be inside an event loop."""
    log.info("Fetching the Valkey server from conda-forge into %s. This happens once.", prefix)
    shutil.rmtree(prefix, ignore_errors=True)
    fetch = subprocess.run(
        [sys.executable, "-P", "-m", __name__, prefix], capture_output=True, text=True
    )
    if fetch.returncode:
        cause = fetch.stderr.strip().rpartition("\n")[2].strip()
        raise BrokerError(
            f"Cannot fetch a Valkey server from conda-forge ({cause}). "
            "Put valkey-server or redis-server on your PATH, or give a broker with --broker."
        )


async def _install(prefix: Path) -> None:
    import rattler

    system = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], ["valkey-server"], virtual_packages=system)
    await rattler.install(packages, prefix, cache_dir=prefix / "packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install(Path(sys.argv[1])))
