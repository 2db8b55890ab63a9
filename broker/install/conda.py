"""Programs and data from conda-forge, fetched once into the user's cache."""

import asyncio
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from shardmill.broker.settings import Settings

_CHANNEL = "conda-forge"


class NotFetched(Exception):
    """A package could not be fetched. The message is the cause, for the caller to add advice to."""


def cached(name: str, fetch: Callable[[Path], None]) -> Path:
    """Return a folder of the cache.

    If it is incomplete, one process fills it and the others wait.
    """
    from filelock import FileLock

    folder = Settings.load().cache_dir / name
    complete = folder / "complete"
    if not complete.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not complete.exists():
                shutil.rmtree(folder, ignore_errors=True)
                fetch(folder)
                complete.touch()
    return folder


def install(package: str, folder: Path) -> None:
    """Install a program into a folder, with the libraries that it needs."""
    _in_own_process("install", package, folder)


def unpack(package: str, folder: Path) -> None:
    """Unpack the newest build of a platform-independent package into a folder."""
    _in_own_process("unpack", package, folder)


def _in_own_process(action: str, package: str, folder: Path) -> None:
    """Run rattler in another process, since the caller may be in an event loop, or fork later."""
    command = [sys.executable, "-P", "-m", __name__, action, package, str(folder)]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode:
        raise NotFetched(run.stderr.strip().rpartition("\n")[2].strip())


async def _install(package: str, folder: Path) -> None:
    import rattler

    system = rattler.VirtualPackage.detect()
    records = await rattler.solve([_CHANNEL], [package], virtual_packages=system)
    await rattler.install(records, folder, cache_dir=folder / "packages", show_progress=False)


async def _unpack(package: str, folder: Path) -> None:
    import rattler
    from rattler.package_streaming import download_and_extract

    found = await rattler.Gateway().query([_CHANNEL], ["noarch"], [package], recursive=False)
    if not (records := [record for source in found for record in source]):
        sys.exit("there is no such package")
    newest = max(records, key=lambda record: (record.version, record.build_number))
    await download_and_extract(rattler.Client(), newest.url, folder, newest.sha256)


if __name__ == "__main__":
    run = {"install": _install, "unpack": _unpack}[sys.argv[1]]
    asyncio.run(run(sys.argv[2], Path(sys.argv[3])))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down.
