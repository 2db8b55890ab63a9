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
    on_path = shutil.which("valkey-server") or shutil.which("redis-server")
    return on_path or conda_program("valkey-server", "valkey-server")


def conda_program(package: str, program: str) -> str:
    """A program from conda-forge, fetched into the user's cache if it is not there."""
    from filelock import FileLock

    prefix = Settings.load().cache_dir / package
    complete = prefix / "complete"
    if not complete.exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(prefix.with_suffix(".lock")):
            if not complete.exists():
                _fetch(package, prefix)
                complete.touch()
    return str(prefix / "bin" / program)


def _fetch(package: str, prefix: Path) -> None:
    """Fetch in a process of its own, since the caller may be inside an event loop."""
    log.info("Fetching %s from conda-forge into %s. This happens once.", package, prefix)
    shutil.rmtree(prefix, ignore_errors=True)
    fetch = subprocess.run(
        [sys.executable, "-P", "-m", __name__, package, prefix], capture_output=True, text=True
    )
    if fetch.returncode:
        cause = fetch.stderr.strip().rpartition("\n")[2].strip()
        raise BrokerError(
            f"Cannot fetch {package} from conda-forge ({cause}). "
            "Put it on your PATH, or give a broker with --broker."
        )


async def _install(package: str, prefix: Path) -> None:
    import rattler

    system = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], [package], virtual_packages=system)
    await rattler.install(packages, prefix, cache_dir=prefix / "packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install(sys.argv[1], Path(sys.argv[2])))
