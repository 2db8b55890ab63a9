"""A loaded transformer, and the two ways to run it on batches: to score, and to decode."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import llguidance.hf
import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from shardmill.tasks.api import (
    Device,
    JobFailed,
    UsageError,
    checkpoint,
    current_device,
    gist_of,
    raise_if_passing,
)
from shardmill.tasks.jobs.neural.models.batches import in_batches
from shardmill.tasks.jobs.neural.models.heads import Head
from shardmill.tasks.jobs.neural.models.internals import forget_attention
from shardmill.tasks.jobs.neural.models.memory import (
    if_it_fits,
    is_out_of_memory,
    loaded_models,
    tenancy,
)
from shardmill.tasks.jobs.neural.models.resolve import ModelFiles
from shardmill.tasks.jobs.neural.models.speedups import speed_up_small_batches
from shardmill.tasks.jobs.neural.text.reader import Input, Reader

_NO_LIMIT = 10**8  # A tokenizer without a limit gives a huge one.
_USUAL_LIMIT = 512
#: These mix positions outside attention, or read the last one, so padding would change a result.
_NEVER_PADDED = {"canine", "convbert", "fnet", "funnel", "mobilebert", "xlnet"}

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class Model:
    def __init__(self, network: Any, files: ModelFiles, device: Device) -> None:
        self.network, self.config, self.files, self.device = network, network.config, files, device

    @cached_property
    def reader(self) -> Reader:
        folder = self.files.tokenizer_folder
        return Reader(transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False))

    @cached_property
    def positions(self) -> int | None:
        """The most tokens that the network takes, if it has a limit."""
        config = self.config.get_text_config()
        for name in (
            "max_position_embeddings",
            "max_encoder_position_embeddings",
            "n_positions",
            "max_seq_len",
        ):
            if (count := getattr(config, name, None) or 0) > 0:
                embeddings = getattr(self.network.base_model, "embeddings", None)
                last_unused = getattr(embeddings, "padding_idx", None)  # As in RoBERTa.
                return count if last_unused is None else count - last_unused - 1
        return None

    @cached_property
    def last_near_position(self) -> int | None:
        """With LongRoPE, the position past which a whole batch's positions are coded anew."""
        rope = getattr(self.config, "rope_parameters", None) or {}
        return (
            rope["original_max_position_embeddings"]
            if rope.get("rope_type") == "longrope"
            else None
        )

    @cached_property
    def window(self) -> int:
        """The most tokens to read at once, the special ones included."""
        limits = (self.positions, self.reader.tokenizer.model_max_length)
        return min((n for n in limits if n and n < _NO_LIMIT), default=_USUAL_LIMIT)

    def scores(self, inputs: Sequence[Input]) -> list[NDArray[np.float32] | Exception]:
        """Return each input's logits. Those for its tokens may be followed by those of padding."""

        def work(batch: Sequence[Input]) -> list[NDArray[np.float32] | Exception]:
            output = self.network(**self.padded(batch))
            if "logits" not in output:
                output["logits"] = torch.stack([output.start_logits, output.end_logits], -1)
            logits = output["logits"].float().cpu().numpy()
            return [each if np.isfinite(each).all() else overflow() for each in logits]

        lengths = [len(each.ids) for each in inputs]
        may_pad = self.config.model_type not in _NEVER_PADDED
        return in_batches(inputs, lengths, work, self.device.batch_tokens, may_pad=may_pad)

    def decode(
        self, inputs: Sequence[Input], longest: int, search: dict[str, Any]
    ) -> list[list[int] | Exception]:
        """Return the start token and at most `longest` generated tokens for each input."""

        def watch(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            checkpoint(0)
            if scores.isnan().any():
                raise overflow()
            return scores

        def work(batch: Sequence[Input]) -> list[list[int]]:
            written = self.network.generate(
                **self.padded(batch),
                **search | {"max_new_tokens": longest, "min_length": 0, "do_sample": False},
                logits_processor=transformers.LogitsProcessorList([watch]),
            )
            return list(written.tolist())

        # Writing takes a token of each input at a time, so it needs more inputs to fill a device.
        lengths = [len(each.ids) for each in inputs]
        return in_batches(inputs, lengths, work, 2 * self.device.batch_tokens)

    @cached_property
    def ends(self) -> set[int]:
        """The tokens with which the model ends a text."""
        named = self.network.generation_config.eos_token_id, self.reader.tokenizer.eos_token_id
        return {int(token) for each in named if each is not None for token in np.ravel(each)}

    def padded(self, batch: Sequence[Input], *, on_left: bool = False) -> dict[str, torch.Tensor]:
        width = max(len(each.ids) for each in batch)

        def rows(values: list[list[int]], padding: int) -> torch.Tensor:
            gaps = [(row, [padding] * (width - len(row))) for row in values]
            return self.tensor([gap + row if on_left else row + gap for row, gap in gaps])

        tensors = {
            "input_ids": rows([each.ids for each in batch], self.padding),
            "attention_mask": rows([[1] * len(each.ids) for each in batch], 0),
        }
        if any(each.types for each in batch):
            tensors["token_type_ids"] = rows([each.types for each in batch], 0)
        return tensors

    @cached_property
    def vocabulary(self) -> llguidance.LLTokenizer:
        """The bytes of each token, as a constraint needs them. It takes up to a second to make."""
        tokenizer = self.reader.tokenizer
        size = max(self.config.get_text_config().vocab_size, len(tokenizer))
        return llguidance.hf.from_tokenizer(tokenizer, size, sorted(self.ends) or None)

    @cached_property
    def padding(self) -> int:
        """The padding token. A classifier made from a language model finds a text's end by it."""
        config = self.config.get_text_config()
        if getattr(config, "pad_token_id", None) is None or config.pad_token_id < 0:
            config.pad_token_id = self.reader.tokenizer.eos_token_id or 0
        return int(config.pad_token_id)

    def tensor(self, values: Any) -> torch.Tensor:
        return torch.tensor(values, device=self.device.kind)


def overflow() -> ValueError:
    return ValueError("The model's numbers overflowed. Give --precision float32.")


@contextmanager
def using_model(
    files: ModelFiles, digest: str, head: Head, precision: str, size: int
) -> Iterator[Model]:
    key = digest, files.name, head, precision
    with (
        tenancy().using(),
        loaded_models().using(key, size, lambda: _load(files, head, precision)) as model,
        torch.inference_mode(),
    ):
        torch.set_num_threads(model.device.threads)
        yield model


def _load(files: ModelFiles, head: Head, precision: str) -> Model:
    torch.backends.cuda.enable_cudnn_sdp(False)  # It plans anew for each length.
    if model := if_it_fits(partial(_read, head, precision), files):
        return model
    raise JobFailed(
        f"{files.name} does not fit into the memory that is free on {current_device().name}. "
        "Choose a smaller model or --precision, or stop what else runs there."
    )


def _read(head: Head, precision: str, files: ModelFiles) -> Model:
    device = current_device()
    try:
        config = transformers.AutoConfig.from_pretrained(files.folder, trust_remote_code=False)
        forget_attention(config)
        network, report = getattr(transformers, head.auto_class).from_pretrained(
            files.folder,
            config=config,
            dtype=getattr(torch, precision),
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        if files.adapter:
            network = _with_adapter(network, files)
        model = Model(network.to(device.kind).eval(), files, device)
        model.reader.check()
        speed_up_small_batches(network)
    except Exception as error:  # transformers raises all kinds.
        if is_out_of_memory(error):
            raise MemoryError from error
        raise_if_passing(error)
        cause = gist_of(error)
        raise UsageError(f"{files.name} does not load as {head.description} ({cause}).") from error
    if missing := sorted(report["missing_keys"]):  # transformers would fill them at random.
        raise UsageError(
            f"{files.name} was not trained as {head.description}: it lacks {missing[0]}."
        )
    return model


def _with_adapter(network: Any, files: ModelFiles) -> Any:
    """Merge a LoRA adapter into the weights, where it costs no time."""
    from peft import PeftModel  # It is slow to import.

    assert files.adapter
    return PeftModel.from_pretrained(network, files.adapter, torch_device="cpu").merge_and_unload()
