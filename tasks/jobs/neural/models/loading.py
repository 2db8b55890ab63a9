"""Load a model on its runtime, once for all jobs and calls that use it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import transformers

from shardmill.tasks.api import (
    JobFailed,
    ShardmillError,
    UsageError,
    current_device,
    gist_of,
    raise_if_passing,
)
from shardmill.tasks.jobs.neural.models.heads import Head
from shardmill.tasks.jobs.neural.models.internals import forget_attention
from shardmill.tasks.jobs.neural.models.memory import (
    give_back_memory,
    if_it_fits,
    is_out_of_memory,
    keep_freed_memory,
    loaded_models,
    tenancy,
)
from shardmill.tasks.jobs.neural.models.model import Model
from shardmill.tasks.jobs.neural.models.resolve import ModelFiles
from shardmill.tasks.jobs.neural.models.runtime import CTRANSLATE2, Runtime


@contextmanager
def using_model(
    files: ModelFiles, digest: str, head: Head, runtime: Runtime, size: int
) -> Iterator[Model]:
    key = digest, files.name, head, runtime
    with (
        tenancy().using(),
        loaded_models().using(key, size, lambda: _load(files, head, runtime)) as model,
        torch.inference_mode(),
    ):
        torch.set_num_threads(model.device.threads)
        yield model


def _load(files: ModelFiles, head: Head, runtime: Runtime) -> Model:
    torch.backends.cuda.enable_cudnn_sdp(False)  # It plans anew for each length.
    keep_freed_memory()
    give_back_memory()  # That of the models which have made room.
    read = _read_converted if runtime.name == CTRANSLATE2 else _read
    if model := if_it_fits(partial(read, head, runtime.precision), files):
        give_back_memory()  # That of the weights as they were before they were converted.
        return model
    raise JobFailed(
        f"{files.name} does not fit into the memory that is free on {current_device().name}. "
        "Choose a smaller model or --precision, or stop what else runs there."
    )


def _read(head: Head, precision: str, files: ModelFiles) -> Model:
    device = current_device()
    with _blaming_the_model(files, head):
        network = _network_of(files, head, "float32" if precision == "int8" else precision)
        model = Model(network.to(device.kind).eval(), files, device)
        model.reader.check()
        model.speed_up(precision)
    return model


def _read_converted(head: Head, precision: str, files: ModelFiles) -> Model:
    from shardmill.tasks.jobs.neural.models.converted import ConvertedModel, converted_folder

    with _blaming_the_model(files, head):
        folder = converted_folder(files, precision, partial(_network_of, files, head, "float32"))
        model = ConvertedModel(folder, _config_of(files), files, current_device(), precision)
        model.reader.check()
    return model


def _config_of(files: ModelFiles) -> Any:
    config = transformers.AutoConfig.from_pretrained(files.folder, trust_remote_code=False)
    forget_attention(config)
    return config


def _network_of(files: ModelFiles, head: Head, precision: str) -> Any:
    network, report = getattr(transformers, head.auto_class).from_pretrained(
        files.folder,
        config=_config_of(files),
        dtype=getattr(torch, precision),
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    # transformers would fill them at random. Only a bare model has a pooler here, and it is unused.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise UsageError(
            f"{files.name} was not trained as {head.description}: it lacks {missing[0]}."
        )
    return _with_adapter(network, files) if files.adapter else network


@contextmanager
def _blaming_the_model(files: ModelFiles, head: Head) -> Iterator[None]:
    try:
        yield
    except ShardmillError:
        raise
    except Exception as error:  # transformers raises all kinds.
        if is_out_of_memory(error):
            raise MemoryError from error
        raise_if_passing(error)
        cause = gist_of(error)
        raise UsageError(f"{files.name} does not load as {head.description} ({cause}).") from error


def _with_adapter(network: Any, files: ModelFiles) -> Any:
    """Merge a LoRA adapter into the weights, where it costs no time."""
    from peft import PeftModel  # It is slow to import.

    assert files.adapter
    return PeftModel.from_pretrained(network, files.adapter, torch_device="cpu").merge_and_unload()
