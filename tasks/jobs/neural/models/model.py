"""A loaded transformer, and the two ways to run it on batches: to score, and to decode."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import llguidance
import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from shardmill.tasks.api import (
    Device,
    checkpoint,
)
from shardmill.tasks.jobs.neural.models.architectures import WITH_PLAIN_LINEARS
from shardmill.tasks.jobs.neural.models.batches import in_batches
from shardmill.tasks.jobs.neural.models.linear import replace_linears
from shardmill.tasks.jobs.neural.models.packed_encoder import pack_encoder
from shardmill.tasks.jobs.neural.models.resolve import ModelFiles
from shardmill.tasks.jobs.neural.text.reader import Input, Reader

_NO_LIMIT = 10**8  # A tokenizer without a limit gives a huge one.
_USUAL_LIMIT, _USUAL_WIDTH = 512, 768
#: These mix positions outside attention, or read the last one, so padding would change a result.
_NEVER_PADDED = {"canine", "convbert", "fnet", "funnel", "mobilebert", "xlnet"}

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class Model:
    #: Known once it is ready to run.
    precision: str | None = None

    def __init__(self, network: Any, files: ModelFiles, device: Device) -> None:
        self.network, self.config, self.files, self.device = network, network.config, files, device
        self.generation_config: Any = getattr(network, "generation_config", None)
        #: The weights' bytes.
        self.size: int = network.get_memory_footprint()
        self.is_packed = False
        #: Its `generation.scheduler.Scheduler`, once it has generated.
        self.scheduler: Any = None

    def speed_up(self, precision: str) -> None:
        """On a CPU, put faster layers in the place of transformers' own, where there are any."""
        self.precision = precision
        if self.device.kind == "cpu" and self.config.model_type in WITH_PLAIN_LINEARS:
            self.is_packed = pack_encoder(
                self.network, precision, has_bfloat16=self.device.has_bfloat16
            )
            if not self.is_packed:
                replace_linears(self.network, precision)

    @cached_property
    def reader(self) -> Reader:
        folder = self.files.tokenizer_folder
        return Reader(transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False))

    @cached_property
    def plain_reader(self) -> Reader:
        """A reader that gives the tokenizer's own tokens, also where those lose a word."""
        return Reader(self.reader.tokenizer, is_plain=True)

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
                embeddings = getattr(getattr(self.network, "base_model", None), "embeddings", None)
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

    @cached_property
    def room(self) -> int:
        """The tokens of one text that fit into a window."""
        return self.reader.room(self.window)

    def scores(self, inputs: Sequence[Input]) -> list[NDArray[np.float32] | Exception]:
        """Return each input's logits. Those for its tokens may be followed by those of padding."""

        def logits_in(batch: Sequence[Input], output: Any) -> NDArray[np.float32]:
            if "logits" not in output:
                output["logits"] = torch.stack([output.start_logits, output.end_logits], -1)
            logits: NDArray[np.float32] = output["logits"].float().cpu().numpy()
            return logits

        return self._run(inputs, logits_in)

    def states(
        self,
        inputs: Sequence[Input],
        reduce: Callable[[Sequence[Input], torch.Tensor], NDArray[np.float32]],
    ) -> list[NDArray[np.float32] | Exception]:
        """Return what `reduce` makes of the inputs' last hidden states, a batch at a time."""
        return self._run(inputs, lambda batch, output: reduce(batch, output.last_hidden_state))

    def _run(
        self, inputs: Sequence[Input], read: Callable[[Sequence[Input], Any], NDArray[np.float32]]
    ) -> list[NDArray[np.float32] | Exception]:
        def work(batch: Sequence[Input]) -> list[NDArray[np.float32] | Exception]:
            tensors: dict[str, Any] = self.padded(batch)
            if self.is_packed:
                tensors |= {"attention_mask": None, "lengths": [len(each.ids) for each in batch]}
            results = read(batch, self.network(**tensors))
            if np.isfinite(results).all():
                return list(results)
            return [each if np.isfinite(each).all() else overflow() for each in results]

        lengths = [len(each.ids) for each in inputs]
        may_pad = self.config.model_type not in _NEVER_PADDED
        # A narrow model needs more tokens to outweigh the cost of each call.
        times = max(_USUAL_WIDTH // self.config.hidden_size, 1) if self.is_packed else 1
        return in_batches(inputs, lengths, work, times * self.device.batch_tokens, may_pad=may_pad)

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
        named = self.generation_config.eos_token_id, self.reader.tokenizer.eos_token_id
        return {int(token) for each in named if each is not None for token in np.ravel(each)}

    def padded(self, batch: Sequence[Input], *, on_left: bool = False) -> dict[str, torch.Tensor]:
        lengths = np.array([len(each.ids) for each in batch])[:, None]
        places = np.arange(lengths.max())
        is_token = (places[::-1] if on_left else places) < lengths

        def rows(values: Iterable[list[int]], padding: int) -> torch.Tensor:
            matrix = np.full(is_token.shape, padding)
            matrix[is_token] = np.fromiter(chain.from_iterable(values), np.int64, lengths.sum())
            return torch.from_numpy(matrix).to(self.device.kind)

        tensors = {
            "input_ids": rows((each.ids for each in batch), self.padding),
            "attention_mask": torch.from_numpy(is_token).to(self.device.kind, torch.int64),
        }
        if any(each.types for each in batch):
            tensors["token_type_ids"] = rows(
                (each.types or [0] * len(each.ids) for each in batch), 0
            )
        return tensors

    @cached_property
    def vocabulary(self) -> llguidance.LLTokenizer:
        """The bytes of each token, as a constraint needs them. It takes up to a second to make."""
        from llguidance.hf import from_tokenizer

        tokenizer = self.reader.tokenizer
        size = max(self.config.get_text_config().vocab_size, len(tokenizer))
        return from_tokenizer(tokenizer, size, sorted(self.ends) or None)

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
