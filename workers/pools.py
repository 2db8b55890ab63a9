"""Decide which pools a worker has, and what each one serves and loads."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from shardmill.broker.address import Address
from shardmill.broker.queues import CONTROL, control_of, family_of, group_of
from shardmill.broker.rpc.requests import RunRequest
from shardmill.broker.specs.registry import all_spec_types, parse_spec, spec_type_of
from shardmill.tasks.api.device import Device
from shardmill.tasks.api.registry import job_type_named
from shardmill.workers import capacity

log = logging.getLogger(__name__)

_CONTROL_SLOTS = 2  # So that one long plan holds up no other, and no page of rows.


class Pool(NamedTuple):
    """One Celery worker, with its slots, on some queues."""

    name: str
    queues: list[str]
    slots: int
    #: The job types whose libraries are imported as it starts, each as "module:Class".
    job_types: Sequence[str] = ()
    #: Requests that load the models which should be ready.
    preload: Sequence[RunRequest] = ()
    #: The device that it runs on. For the control pool, the one that it plans jobs for.
    device: Device | None = None

    @property
    def is_on_device(self) -> bool:
        return self.device is not None and self.name != CONTROL

    def describe(self, address: Address) -> str:
        if self.device and self.is_on_device:
            return f"{', '.join(self.queues)} at {address}, on {self.device.name}"
        queues = [CONTROL] if self.name == CONTROL else self.queues
        return f"{', '.join(queues)} at {address}, {self.slots} at once"


def pools_for(
    queues: Sequence[str],
    concurrency: int | None,
    devices: Sequence[Device],
    job: str = "",
    preload: Sequence[RunRequest] = (),
) -> list[Pool]:
    """Return the pools that serve these queues. They preload all their jobs, or only `job`."""
    spec_types = [spec_type_of(job)] if job else all_spec_types()

    def pool(name: str, own: list[str], slots: int, device: Device | None = None) -> Pool:
        job_types = [
            spec_type.implementation_on(queue)
            for spec_type in spec_types
            for queue in spec_type.all_queues()
            if queue in map(family_of, own)
        ]
        warming = [r for r in preload if parse_spec(r.job, r.parameters).queue_name in own]
        return Pool(name, own, slots, job_types, warming, device)

    pools = []
    if cpu := [queue for queue in queues if group_of(queue) == "cpu"]:
        pools.append(pool("cpu", cpu, concurrency or capacity.default_slots()))
    if gpu := [queue for queue in queues if group_of(queue) == "gpu"]:
        pools += [pool(f"gpu{number}", gpu, 1, each) for number, each in enumerate(devices)]
    control = [CONTROL, *map(control_of, queues)]
    return [*pools, Pool(CONTROL, control, _CONTROL_SLOTS, device=devices[0] if gpu else None)]


def preload_job_types(implementations: Sequence[str]) -> None:
    """Import these job types' libraries. A job type that fails to load spoils no other."""
    for implementation in implementations:
        try:
            job_type_named(implementation).preload()
        except Exception as error:
            log.warning("Not preloaded: %s", error)
