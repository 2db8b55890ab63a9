"""The device that this process runs models on, or plans their jobs for. Its pool chooses it."""

import json
import os
from typing import Literal, NamedTuple

DeviceKind = Literal["cpu", "cuda", "mps"]

_VARIABLE = "SHARDMILL_POOL_DEVICE"


class Device(NamedTuple):
    kind: DeviceKind
    #: The name to show to people.
    name: str
    memory: int
    #: How much of it the loaded models may take together.
    model_memory: int
    has_bfloat16: bool = False
    #: CUDA's name for it. A process that is pinned to it sees no other GPU.
    pin: str = ""
    threads: int = 1
    #: Whether it is a CPU on which torch multiplies 8-bit matrices fast.
    has_int8: bool = False
    #: Whether it has Intel's matrix unit, on which rounding to 8 bits may cost more than it saves.
    has_amx: bool = False

    @property
    def batch_tokens(self) -> int:
        """The tokens of a full batch. A CPU is at its best once they outweigh the weights."""
        return {"cpu": 768, "mps": 8192, "cuda": 32768}[self.kind]

    def environment(self) -> dict[str, str]:
        """Return the variables with which a process finds and uses this device."""
        return {_VARIABLE: json.dumps(self), "CUDA_VISIBLE_DEVICES": self.pin}


def current_device() -> Device:
    return Device(*json.loads(os.environ[_VARIABLE]))
