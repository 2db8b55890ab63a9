"""The command line and the environment with which a worker starts vLLM for a model."""

import os
import shlex

from shardmill.tasks.api import Settings, UsageError, this_worker
from shardmill.tasks.jobs.neural.llm import reasoning
from shardmill.tasks.jobs.neural.models.resolve import ModelFiles

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
#: What a chat template holds, and vLLM's parser for the tool calls of such a model.
_TOOL_PARSERS = {
    "<function=": "qwen3_coder",
    "<arg_key>": "glm45",
    "<tool_call>": "hermes",
    "[TOOL_CALLS]": "mistral",
    "<|start_header_id|>ipython": "llama3_json",
}


def arguments_for(
    files: ModelFiles, name: str, precision: str, gpus: int, *, is_raw: bool = False
) -> list[str]:
    """Return the arguments of `vllm serve`, but for its address. It serves the model as `name`."""
    options: dict[str, object] = {
        "served-model-name": files.name,
        "dtype": precision,
        "tensor-parallel-size": gpus,
        "load-format": "safetensors",
        "max-model-len": "auto",  # The longest that fits. The model's own often does not.
        "generation-config": "vllm",  # Else the model's sampling settings would be the defaults.
    }
    if files.revision:
        options |= {"revision": files.revision, "tokenizer-revision": files.revision}
    flags, template = ["--disable-uvicorn-access-log"], files.chat_template
    if files.adapter:
        rank = max(
            [files.adapter_config["r"], *(files.adapter_config.get("rank_pattern") or {}).values()]
        )
        flags.append("--enable-lora")
        options["lora-modules"] = f"{name}={files.adapter}"
        options["max-lora-rank"] = next((each for each in _LORA_RANKS if each >= rank), rank)
        if files.tokenizer_folder == files.adapter:
            options["tokenizer"] = files.adapter
    if not is_raw and (parser := reasoning_parser_of(template)):
        options["reasoning-parser"] = parser
    if parser := next((own for sign, own in _TOOL_PARSERS.items() if sign in template), None):
        flags.append("--enable-auto-tool-choice")
        options["tool-call-parser"] = parser
    pairs = [str(part) for option, value in options.items() for part in (f"--{option}", value)]
    return [files.name, *pairs, *flags]


def reasoning_parser_of(template: str) -> str | None:
    """Return vLLM's parser for a model's thoughts. With one, a schema applies only after those."""
    if "enable_thinking" in template and reasoning.START in template:
        return "qwen3"
    opens_thoughts = reasoning.START in template.rpartition("add_generation_prompt")[2]
    return "deepseek_r1" if opens_thoughts else None


def command_for(arguments: list[str], port: int) -> list[str]:
    """Return the whole command. The user's options win over ours, but not over the address."""
    settings = Settings.load()
    program, more = shlex.split(settings.vllm_command), shlex.split(settings.vllm_options)
    return [*program, "serve", *arguments, *more, "--host", "127.0.0.1", "--port", str(port)]


def environment_for(pins: str, key: str) -> dict[str, str]:
    """Return vLLM's variables. It gets none of the worker's secrets, and has a key of its own."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("SHARDMILL_")
    }
    defaults = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
    return defaults | inherited | {"CUDA_VISIBLE_DEVICES": pins, "VLLM_API_KEY": key}


def groups_of(pins: str, size: int) -> list[str]:
    """Share GPUs out among servers: "0,1,2,3,4" in pairs gives "0,1" and "2,3"."""
    each = pins.split(",")
    if size > len(each):
        count = len(each) if pins else "no GPU"
        raise UsageError(f"--gpus-per-model is {size}, and {this_worker()} has {count}.")
    return [",".join(each[start : start + size]) for start in range(0, len(each) - size + 1, size)]
