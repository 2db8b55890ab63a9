"""A small file system that can be filled, or made read-only. That takes the right to mount."""

import subprocess
from contextlib import contextmanager, suppress

from harness.processes import until


def _succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


class Disk:
    def __init__(self, folder):
        self.folder, self.is_mounted = folder, False

    def __enter__(self):
        self.folder.mkdir()
        self.is_mounted = _succeeds("mount", "-t", "tmpfs", "-o", "size=64m", "disk", self.folder)
        return self

    def __exit__(self, *exception):
        if self.is_mounted:
            subprocess.run(["umount", "--lazy", self.folder], check=True)

    @contextmanager
    def full(self):
        assert self.is_mounted
        ballast = self.folder / "ballast"
        with suppress(OSError), ballast.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
        try:
            yield
        finally:
            ballast.unlink()

    @contextmanager
    def read_only(self):
        assert self.is_mounted
        until(lambda: self._remount("ro"))  # It is refused while a file is being written.
        try:
            yield
        finally:
            assert self._remount("rw")

    def _remount(self, mode):
        return _succeeds("mount", "-o", f"remount,{mode}", self.folder)
