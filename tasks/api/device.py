"""The device that this process runs models on, or plans their jobs for. Its pool chooses it."""

import json
import os
from typing import Literal, NamedTuple

DeviceKind = Literal["cpu", "cuda", "mps"]

_VARIABLE = "SHARDMILL_POOL_DEVICE"


class Device(NamedTuple):
    kind: DeviceKind
    #: For people.
    name: str
    memory: int
    #: How much of it the loaded models may take together.
    model_memory: int
    has_bfloat16: bool = False
    #: CUDA's name for it. A process that is pinned to it sees no other GPU.
    pin: str = ""
    threads: int = 1

    @property
    def batch_tokens(self) -> int:
        """A CPU is at its best once a batch outweighs the weights. A GPU needs far more."""
        return {"cpu": 768, "mps": 8192, "cuda": 32768}[self.kind]

    def environment(self) -> dict[str, str]:
        """What a process needs to find and use this device."""
        return {_VARIABLE: json.dumps(self), "CUDA_VISIBLE_DEVICES": self.pin}


def current_device() -> Device:
    return Device(*json.loads(os.environ[_VARIABLE]))
