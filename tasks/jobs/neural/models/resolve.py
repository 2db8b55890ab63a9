"""Find a transformer's files, on the hub or in a folder, without importing torch."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from math import prod
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from shardmill.tasks.api import (
    Notify,
    UsageError,
    confine,
    confine_folder,
    digest_of,
    hub,
    raise_if_passing,
)

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.spm", "*.jinja"]
_WEIGHTS = ["model.safetensors", "model-*.safetensors", "model.safetensors-*"]
_INDEX = "model.safetensors.index.json"
_ADAPTER_CONFIG, _ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_BYTES_OF = {"float32": 4, "bfloat16": 2, "float16": 2, "int8": 1}


@dataclass(frozen=True)
class ModelFiles:
    name: str
    folder: Path
    #: A hub model's commit.
    revision: str | None
    #: The folder of a LoRA adapter that goes on top of it.
    adapter: Path | None = None

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.read("config.json")

    @cached_property
    def tokenizer_folder(self) -> Path:
        has_own = self.adapter and (self.adapter / "tokenizer_config.json").exists()
        return self.adapter if self.adapter and has_own else self.folder

    @cached_property
    def chat_template(self) -> str:
        """The text of its chat templates, found without loading its tokenizer."""
        folder = self.tokenizer_folder
        if (file := folder / "chat_template.jinja").exists():
            return file.read_text("utf-8")
        config = _read(folder / "chat_template.json") or _read(folder / "tokenizer_config.json")
        named = config.get("chat_template") or ""
        return named if isinstance(named, str) else "".join(each["template"] for each in named)

    @cached_property
    def adapter_config(self) -> dict[str, Any]:
        return _read(self.adapter / _ADAPTER_CONFIG) if self.adapter else {}

    def read(self, name: str) -> dict[str, Any]:
        """Return one of the model's JSON files, or an empty dict if it lacks that file."""
        return _read(self.folder / name)

    def read_bytes(self, name: str) -> bytes | None:
        """Return any of the model's files, also from a subfolder, or None if it lacks that."""
        if self.revision:
            return hub.read_if_there(self.name, self.revision, name)
        confine(str(file := self.folder / name))
        return file.read_bytes() if file.is_file() else None

    @property
    def digest(self) -> str:
        """The model's commit, or for a folder a hash of its files."""
        own = self.revision or digest_of(self._matching(_SMALL_FILES + _WEIGHTS))
        if not self.adapter:
            return own
        patterns = [*_SMALL_FILES, _ADAPTER_WEIGHTS]
        return f"{own}+{digest_of({file for each in patterns for file in self.adapter.glob(each)})}"

    def size(self, precision: str) -> int:
        """Return the weights' bytes in memory.

        An index tells them before the weights are fetched.
        """
        if stored := self.read(_INDEX).get("metadata", {}).get("total_size"):
            stored_as = self.config.get("dtype") or self.config.get("torch_dtype") or "float32"
            return int(stored // _BYTES_OF.get(stored_as, 4) * _BYTES_OF[precision])
        return sum(map(_numbers_in, self._matching(_WEIGHTS))) * _BYTES_OF[precision]

    def fetch_weights(self, notify: Notify) -> None:
        shards = set(self.read(_INDEX).get("weight_map", {}).values()) or {_WEIGHTS[0]}
        if self.revision and not all((self.folder / name).exists() for name in shards):
            notify(f"Fetching the model {self.name}. This happens once.")
            hub.fetch_files(self.name, self.revision, _WEIGHTS)
        if not self._matching(_WEIGHTS):
            raise UsageError(
                f"{self.name} has no weights in safetensors, and other formats can run code when "
                "they load. Choose another model, or convert it and give its folder."
            )

    def _matching(self, patterns: list[str]) -> set[Path]:
        return {path for pattern in patterns for path in self.folder.glob(pattern)}


def find_model(name: str, revision: str | None) -> ModelFiles:
    """Find a model in a folder or on the hub. Of a hub model, fetch all but the weights.

    For an adapter's folder, `revision` is that of the model which it adapts.
    """
    if not (name.startswith("/") and Path(name, _ADAPTER_CONFIG).is_file()):
        return _find_base(name, revision)
    confine_folder(adapter := Path(name))
    config = _read(adapter / _ADAPTER_CONFIG)
    if config.get("peft_type") != "LORA" or not (adapter / _ADAPTER_WEIGHTS).is_file():
        raise UsageError(f"{name} must be a LoRA adapter, with its weights in {_ADAPTER_WEIGHTS}.")
    if not (base := config.get("base_model_name_or_path")):
        raise UsageError(f"{name}/{_ADAPTER_CONFIG} must name its base_model_name_or_path.")
    return replace(_find_base(base, revision or config.get("revision")), adapter=adapter)


def _find_base(name: str, revision: str | None) -> ModelFiles:
    if "://" in name:
        raise UsageError(f"{name} is a URL. Copy the model to a folder that the workers see.")
    if name.startswith("/"):
        confine_folder(Path(name))
    if not name.startswith("/"):
        files = _on_the_hub(name, revision)
    elif revision:
        raise UsageError("--revision is for a model on the hub, and not for a folder.")
    elif Path(name, "config.json").is_file():
        files = ModelFiles(name, Path(name), None)
    else:
        raise UsageError(
            f"There is no {name}/config.json. Give --model a name on the Hugging Face Hub, or a "
            "model's folder that the workers see."
        )
    if "auto_map" in files.config and not _is_built_in(files.config.get("model_type", "?")):
        raise UsageError(
            f"{name} needs code of its own, which Shardmill never runs. "
            "Choose a model whose architecture is part of transformers."
        )
    return files


def _on_the_hub(name: str, revision: str | None) -> ModelFiles:
    named = hub.commit_of(name, revision, "config.json")
    folder = hub.fetch_files(name, named, _SMALL_FILES)
    commit = hub.commit_with_safetensors(name, named, [*_SMALL_FILES, "pytorch_model*"])
    if commit != named:
        folder = hub.fetch_files(name, commit, _SMALL_FILES)
    return ModelFiles(name, folder, commit)


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError) as error:
        raise UsageError(f"{path} is damaged ({error}).") from None


def _is_built_in(model_type: str) -> bool:
    package = find_spec("transformers")
    assert package and package.origin
    return Path(package.origin).with_name("models").joinpath(model_type.replace("-", "_")).is_dir()


def _numbers_in(path: Path) -> int:
    try:
        with safe_open(path, "numpy") as weights:
            return sum(prod(weights.get_slice(name).get_shape()) for name in weights.keys())  # noqa: SIM118
    except SafetensorError as error:
        raise_if_passing(error)
        raise UsageError(f"{path} is damaged ({error}). Replace it.") from None
