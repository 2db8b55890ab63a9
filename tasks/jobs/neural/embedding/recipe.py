"""Read from a sentence-transformers model's files how it makes one vector of its tokens'."""

import json
from collections.abc import Callable
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load

from shardmill.tasks.api import UsageError
from shardmill.tasks.jobs.neural.embedding.rows import Vectors, normalized
from shardmill.tasks.jobs.neural.models.resolve import ModelFiles

#: Each mode of pooling by its older flag, in the order in which their vectors are joined.
_MODES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_ACTIVATIONS: dict[str, Callable[[Vectors], Vectors]] = {"Identity": np.asarray, "Tanh": np.tanh}


class _Dense(NamedTuple):
    weight: NDArray[Any]
    bias: NDArray[Any] | float
    activation: str

    def apply(self, vectors: Vectors) -> Vectors:
        return _ACTIVATIONS[self.activation](vectors @ self.weight.T + self.bias)


class Recipe:
    """A model without these files is pooled by its mean, as sentence-transformers does."""

    def __init__(self, files: ModelFiles) -> None:
        self._files, self._read_so_far = files, sha256()
        own, shared = (
            files.read("sentence_bert_config.json"),
            files.read("config_sentence_transformers.json"),
        )
        self.window: int | None = own.get("max_seq_length")
        self.lowers_case: bool = own.get("do_lower_case", False)
        self.prompts: dict[str, str] = shared.get("prompts") or {}
        self.default_prompt = self.prompts.get(shared.get("default_prompt_name") or "", "")
        self.modes, self.includes_prompt = ["mean"], True
        self._steps: list[Callable[[Vectors], Vectors]] = []
        self.size: int = (
            files.config.get("hidden_size")
            or files.config.get("dim")
            or files.config.get("n_embd")
            or 0
        )
        for module in json.loads(files.read_bytes("modules.json") or "[]"):
            self._add(module["type"].rpartition(".")[2], module["path"])

    @property
    def digest(self) -> str:
        """A hash of the files in the model's subfolders, which its own digest leaves out."""
        return self._read_so_far.hexdigest()

    @property
    def normalizes(self) -> bool:
        return self._steps[-1:] == [normalized]

    def finish(self, pooled: Vectors) -> Vectors:
        for step in self._steps:
            pooled = step(pooled)
        return pooled.astype(np.float32, copy=False)

    def _add(self, kind: str, path: str) -> None:
        if kind == "Pooling":
            config = json.loads(self._read(f"{path}/config.json"))
            flagged = [mode for flag, mode in _MODES.items() if config.get(f"pooling_mode_{flag}")]
            named = config.get("pooling_mode") or flagged or "mean"
            self.modes = [named] if isinstance(named, str) else named
            self.includes_prompt = config.get("include_prompt", True)
            self.size *= len(self.modes)
            self._check(all(mode in _MODES.values() for mode in self.modes), f"the pooling {named}")
        elif kind == "Dense":
            config = json.loads(self._read(f"{path}/config.json"))
            activation = config.get("activation_function", "Tanh").rpartition(".")[2]
            self._check(
                activation in _ACTIVATIONS and not config.get("use_residual"), "such a Dense layer"
            )
            tensors = load(self._read(f"{path}/model.safetensors"))
            self._steps.append(
                _Dense(tensors["linear.weight"], tensors.get("linear.bias", 0.0), activation).apply
            )
            self.size = len(tensors["linear.weight"])
        elif kind == "Normalize":
            self._steps.append(normalized)
        else:
            self._check(kind == "Transformer" and not path, f"the module {kind} in /{path}")

    def _read(self, name: str) -> bytes:
        content = self._files.read_bytes(name)
        if content is None:
            raise UsageError(f"{self._files.name} lacks its {name}. Choose another model.")
        self._read_so_far.update(content)
        return content

    def _check(self, is_known: bool, what: str) -> None:
        if not is_known:
            raise UsageError(f"{self._files.name} has {what}, which embed cannot run.")
