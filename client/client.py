"""The client: a connection to a cluster, or to a private one that it starts."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Self

from shardmill.broker import extras
from shardmill.broker.address import Address
from shardmill.broker.errors import UsageError
from shardmill.broker.jobs import Request
from shardmill.broker.ledger import Ledger
from shardmill.broker.specs import Spec
from shardmill.client.job import Job

if TYPE_CHECKING:
    from shardmill.workers.local import LocalCluster

Location = str | os.PathLike[str]


class Client:
    def __init__(self, url: str | None = None) -> None:
        """Use the cluster whose broker is at `url`, or else at SHARDMILL_BROKER_URL."""
        self._ledger = Ledger(Address.resolve(url))
        self._cluster: LocalCluster | None = None

    @classmethod
    def local(cls, workers: int | None = None) -> Self:
        """Start a private cluster on this machine. It ends with the client, or with this process.

        `workers` is how many units run at once: by default the cores, as memory allows.
        """
        if workers is not None and workers < 1:
            raise UsageError("A local cluster needs at least one worker.")
        extras.require("bpe")
        from shardmill.workers.local import LocalCluster

        client = cls.__new__(cls)
        client._cluster = LocalCluster(workers)
        client._ledger = Ledger(Address(client._cluster.url))
        return client

    def submit(
        self,
        spec: Spec,
        inputs: Location | Iterable[Location],
        *,
        output: Location,
        overwrite: bool = False,
    ) -> Job:
        """Start a job on files, folders or globs, and return at once.

        If `output` holds the same job, this attaches to it while it runs, resumes it if it was
        stopped, and does nothing if it is finished. `overwrite` replaces another job's output.
        """
        locations = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
        if not locations:
            raise UsageError("A job needs at least one input: a file, a folder or a glob.")
        request = Request(
            job=spec.job,
            parameters=spec.model_dump(mode="json"),
            inputs=list(map(_absolute, locations)),
            output=_absolute(output),
            overwrite=overwrite,
        )
        if self._cluster:
            self._cluster.serve(spec.queue)
        job_id = self._ledger.submit(request)
        return Job(job_id, self._ledger, self._cluster.check if self._cluster else None)

    def close(self) -> None:
        """Disconnect. A cluster's jobs go on. A local client's stop, and can be resumed."""
        self._ledger.close()
        if self._cluster:
            self._cluster.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _absolute(location: Location) -> str:
    """Workers have another working folder. Links are kept, as they may see other targets."""
    name = os.fspath(location)
    if not name:
        raise UsageError("An input or the output is an empty string. Give a path.")
    if "://" in name:
        raise UsageError(f"{name} is a URL. Give a path that the workers can see.")
    return os.path.normpath(Path(name).expanduser().absolute())
