"""Run a sequence-to-sequence model on CTranslate2. It is converted once, into the cache."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import ctranslate2
import transformers
from ctranslate2.converters import TransformersConverter

from shardmill.tasks.api import Device, checkpoint, conda
from shardmill.tasks.jobs.neural.models.batches import in_batches
from shardmill.tasks.jobs.neural.models.model import Model
from shardmill.tasks.jobs.neural.models.resolve import ModelFiles
from shardmill.tasks.jobs.neural.text.reader import Input

Result = TypeVar("Result")

#: On a CPU, copies that share their weights and work on a batch each beat one with all threads.
_MOST_REPLICAS = 4
_BATCHES_PER_REPLICA = 4  # They are handed over together, so that no replica waits for another.
#: The most tokens and inputs. Each step reads all weights, so a batch must outweigh them.
_CPU_BATCH = 4096, 32
_LOOK_SECONDS = 0.1


class _Converter(TransformersConverter):  # type: ignore[misc]
    """Converts a network that we have loaded, and so only from safetensors."""

    def __init__(self, files: ModelFiles, network: Any) -> None:
        super().__init__(str(files.folder))
        self._network = network

    def load_model(self, *arguments: Any, **options: Any) -> Any:
        return self._network


def converted_folder(files: ModelFiles, precision: str, load: Callable[[], Any]) -> Path:
    """Return a model's folder for CTranslate2. One process converts it, and the others wait."""

    def convert(folder: Path) -> None:
        _Converter(files, load()).convert(str(folder), quantization=precision)

    name = f"ctranslate2-{ctranslate2.__version__}/{files.digest}-{precision}"
    return conda.cached(name, convert)


class ConvertedModel(Model):
    """Its `network` is CTranslate2's Translator or Whisper."""

    def __init__(
        self, folder: Path, config: Any, files: ModelFiles, device: Device, precision: str
    ) -> None:
        self.config, self.files, self.device = config, files, device
        self.precision = precision
        self.generation_config = transformers.GenerationConfig.from_model_config(config)
        with suppress(OSError):  # An older model has these settings in its config.
            self.generation_config = transformers.GenerationConfig.from_pretrained(files.folder)
        self.replicas = min(device.threads, _MOST_REPLICAS) if device.kind == "cpu" else 1
        kind = (
            ctranslate2.models.Whisper if config.model_type == "whisper" else ctranslate2.Translator
        )
        self.network = kind(
            str(folder),
            device=device.kind,
            compute_type=precision,
            inter_threads=self.replicas,
            intra_threads=max(device.threads // self.replicas, 1),
        )
        self._threads = ThreadPoolExecutor(self.replicas)

    def side_by_side(self, calls: Sequence[Callable[[], Result]]) -> list[Result]:
        """Make calls to the network on all replicas, with checkpoints meanwhile."""
        futures: list[Future[Result]] = list(map(self._threads.submit, calls))
        try:
            while wait(futures, _LOOK_SECONDS).not_done:
                checkpoint(0)
            return [future.result() for future in futures]
        finally:
            for future in futures:
                future.cancel()

    def decode(
        self, inputs: Sequence[Input], longest: int, search: dict[str, Any]
    ) -> list[list[int] | Exception]:
        tokenizer, settings = self.reader.tokenizer, self.generation_config
        options, forced = self._options_for(search), settings.forced_bos_token_id
        prefix = [] if forced is None else tokenizer.convert_ids_to_tokens([forced])

        is_cpu = self.device.kind == "cpu"
        batch_tokens, most_inputs = (
            _CPU_BATCH if is_cpu else (self.device.batch_tokens, len(inputs))
        )

        def translate(batch: Sequence[Input]) -> list[list[int]]:
            results = self.network.translate_batch(
                [tokenizer.convert_ids_to_tokens(each.ids) for each in batch],
                target_prefix=[prefix] * len(batch) if prefix else None,
                max_decoding_length=longest,
                **options,
            )
            written = (tokenizer.convert_tokens_to_ids(each.hypotheses[0]) for each in results)
            return [[settings.decoder_start_token_id, *ids] for ids in written]

        def work(inputs: Sequence[Input]) -> list[list[int]]:
            size = min(max(batch_tokens // len(inputs[0].ids), 1), most_inputs)
            size = min(size, -(-len(inputs) // self.replicas))
            batches = (inputs[start : start + size] for start in range(0, len(inputs), size))
            return [
                ids
                for own in self.side_by_side([partial(translate, each) for each in batches])
                for ids in own
            ]

        lengths = [len(each.ids) for each in inputs]
        at_once = self.replicas * _BATCHES_PER_REPLICA if is_cpu else 1
        return in_batches(inputs, lengths, work, at_once * batch_tokens, may_mix=True)

    def _options_for(self, search: dict[str, Any]) -> dict[str, Any]:
        """Return CTranslate2's names for a search in transformers' terms, over the model's own."""

        def setting(name: str, usual: Any) -> Any:
            given = search.get(name, getattr(self.generation_config, name, None))
            return usual if given is None else given

        banned = map(self.reader.tokenizer.convert_ids_to_tokens, search.get("bad_words_ids", []))
        return {
            "beam_size": setting("num_beams", 1),
            "length_penalty": setting("length_penalty", 1),
            "repetition_penalty": setting("repetition_penalty", 1),
            "no_repeat_ngram_size": setting("no_repeat_ngram_size", 0),
            "suppress_sequences": list(banned) or None,
            "min_decoding_length": 0,
            "max_input_length": 0,  # Else it would cut an input short.
            "return_end_token": True,
        }
