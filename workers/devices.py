"""Find the devices that the gpu group runs on.

Only torch knows them. It is asked in a process of its own, so that it gets into no forked pool.
"""

import json
import os
import subprocess
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from shardmill.broker.errors import UsageError
from shardmill.broker.settings import DeviceChoice, Settings
from shardmill.broker.wording import gist_of
from shardmill.tasks.api.device import Device, DeviceKind
from shardmill.workers import capacity

# Of a device's memory, for the models. Their batches need the rest, and on a CPU all else does too.
_SHARE_OF_GPU, _SHARE_OF_MACHINE = 0.8, 0.5


class Gpu(NamedTuple):
    kind: DeviceKind
    name: str
    memory: int
    has_bfloat16: bool


def find_devices(choice: DeviceChoice | None, model_memory: int | None) -> list[Device]:
    settings = Settings.load()
    choice = choice or settings.device
    gpus = [] if choice == "cpu" or version("torch").endswith("+cpu") else _ask_torch()
    return assign(gpus, choice, model_memory or settings.model_memory)


def assign(gpus: Sequence[Gpu], choice: DeviceChoice, model_memory: int | None) -> list[Device]:
    """Return a device for each GPU of the chosen kind, or else one for the CPU."""
    if chosen := [gpu for gpu in gpus if choice in ("auto", gpu.kind)]:
        # torch numbers the GPUs that this process may see. The next process needs their real names.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        pins = visible.replace(" ", "").split(",") if visible else map(str, range(len(chosen)))
        return [
            Device(
                kind=gpu.kind,
                name=f"GPU {pin} ({gpu.name})",
                memory=gpu.memory,
                model_memory=model_memory or int(gpu.memory * _SHARE_OF_GPU),
                has_bfloat16=gpu.has_bfloat16,
                pin=pin,
            )
            for gpu, pin in zip(chosen, pins, strict=False)
        ]
    if choice not in ("auto", "cpu"):
        raise UsageError(
            f"torch {version('torch')} finds no {choice} device. Check the driver and that this "
            "build of torch supports it, or give --device cpu."
        )
    name = "the CPU, since no GPU was found" if choice == "auto" else "the CPU"
    memory = capacity.memory()
    budget = model_memory or int(memory * _SHARE_OF_MACHINE)
    flags = _cpu_flags()
    cpu = Device(
        kind="cpu",
        name=name,
        memory=memory,
        model_memory=budget,
        has_bfloat16="avx512_bf16" in flags or "amx_bf16" in flags,
        has_int8="avx512_vnni" in flags,
        has_amx="amx_bf16" in flags,
        threads=capacity.cores(),
    )
    return [cpu]


def _cpu_flags() -> set[str]:
    with suppress(OSError):
        return set(Path("/proc/cpuinfo").read_text().split())
    return set()


def _ask_torch() -> list[Gpu]:
    asked = subprocess.run([sys.executable, "-P", "-m", __name__], capture_output=True, text=True)
    if asked.returncode:
        cause = asked.stderr.strip().rpartition("\n")[2]
        raise UsageError(f"torch cannot use the GPUs ({cause}). Repair it, or give --device cpu.")
    return [Gpu(*gpu) for gpu in json.loads(asked.stdout.splitlines()[-1])]


def _gpus() -> list[Gpu]:
    """Return the GPUs, or raise if there is one that torch cannot use."""
    import torch

    if torch.backends.mps.is_available():
        has_bfloat16 = torch.backends.mps.is_macos_or_newer(14, 0)
        return [Gpu("mps", "Apple", torch.mps.recommended_max_memory(), has_bfloat16)]
    with warnings.catch_warnings():  # Of a driver that is too old, torch only warns.
        warnings.filterwarnings("error", "CUDA initialization")
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    for number in range(count):  # This fails on a card that torch has no code for.
        torch.ones(1, device=f"cuda:{number}").item()
    found = map(torch.cuda.get_device_properties, range(count))
    return [Gpu("cuda", gpu.name, gpu.total_memory, gpu.major >= 8) for gpu in found]


if __name__ == "__main__":
    try:
        print(json.dumps(_gpus()))
    except (RuntimeError, UserWarning) as error:
        sys.exit(gist_of(error))
