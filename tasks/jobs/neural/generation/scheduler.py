"""Continuous batching: a finished sequence leaves its row of the KV cache to a waiting one."""

from collections import deque
from collections.abc import Callable
from functools import partial

from shardmill.tasks.api import checkpoint
from shardmill.tasks.jobs.neural.generation.kv_cache import ATTENTION, Decode, KVCache, Prefill
from shardmill.tasks.jobs.neural.generation.sampler import Sampler
from shardmill.tasks.jobs.neural.generation.sequence import Sequence
from shardmill.tasks.jobs.neural.models.internals import attention_of
from shardmill.tasks.jobs.neural.models.memory import if_it_fits, too_large
from shardmill.tasks.jobs.neural.models.model import Model

#: The architectures whose attention `kv_cache` covers. A test holds each to transformers' result.
ARCHITECTURES = {
    "gemma", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama", "mistral", "mixtral", "olmo2",
    "phi", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3", "starcoder2",
}  # fmt: skip

_MOST_ROWS = {"cpu": 96, "mps": 128, "cuda": 512}
#: The KV cache's share of the memory that the model leaves.
_SHARE_OF_MEMORY = {"cpu": 0.15, "mps": 0.3, "cuda": 0.6}
_NARROW = 512  # Rows up to this width are not worth a new start to make them narrower.
_ADMITTED_AT = 8  # Prefill waits until one in this many rows is free, to batch several prompts.


def can_run(model: Model) -> bool:
    return model.config.model_type in ARCHITECTURES and not model.last_near_position


def generate(model: Model, sequences: list[Sequence], sampler: Sampler) -> None:
    """Run the longest sequences first.

    Rows of the KV cache have one width, so group similar lengths.
    """
    if attention_of(model.config) != ATTENTION:
        model.network.set_attn_implementation(ATTENTION)

    def report() -> None:
        done = sum(
            1 if sequence.end else len(sequence.tokens) / sequence.max_new_tokens
            for sequence in sequences
        )
        checkpoint(done / (len(sequences) + 1))

    waiting = sorted(sequences, key=lambda sequence: -sequence.longest)
    tokens = _tokens_that_fit(model)
    while waiting := [sequence for sequence in waiting if not sequence.end]:
        group, count = _next_group(waiting, tokens, _MOST_ROWS[model.device.kind])
        if if_it_fits(partial(_run_group, model, sampler, count, report), group) is None:
            if count == 1:
                group[0].end = too_large()
            else:
                tokens = count // 2 * group[0].longest


def _next_group(waiting: list[Sequence], tokens: int, most: int) -> tuple[list[Sequence], int]:
    """Return the longest sequences and their number of rows.

    With one row, a sequence goes alone.
    """
    width = waiting[0].longest
    group = [sequence for sequence in waiting if sequence.longest > width // 4 or width <= _NARROW]
    count = max(min(tokens // width, most, len(group)), 1)
    return group[: 1 if count == 1 else None], count


def _run_group(
    model: Model, sampler: Sampler, count: int, report: Callable[[], None], group: list[Sequence]
) -> bool:
    unfinished = (sequence for sequence in group if not sequence.end)
    waiting = deque(sorted(unfinished, key=lambda sequence: -len(sequence.prompt)))
    kv_cache = KVCache(count, group[0].longest)
    running: list[Sequence] = []  # By their rows.
    while waiting or running:
        while waiting and count - len(running) >= max(count // _ADMITTED_AT, 1):
            running += _prefill(model, waiting, kv_cache, len(running))
            report()
        _decode(model, sampler, running, kv_cache)
        _retire(model, running, kv_cache)
        report()
    return True


def _prefill(
    model: Model, waiting: deque[Sequence], kv_cache: KVCache, first: int
) -> list[Sequence]:
    """Read some prompts, up to their last tokens. Those are left for the next step."""
    most = min(kv_cache.count - first, model.device.batch_tokens // len(waiting[0].prompt))
    sequences = [waiting.popleft() for _ in range(min(max(most, 1), len(waiting)))]
    for sequence in sequences:
        sequence.start_over()
    if width := max(len(sequence.prompt) for sequence in sequences) - 1:
        ids = [(sequence.prompt + [0] * width)[:width] for sequence in sequences]
        model.network.base_model(
            model.tensor(ids), use_cache=False, kv_cache=Prefill(kv_cache, first)
        )
    return sequences


def _decode(model: Model, sampler: Sampler, running: list[Sequence], kv_cache: KVCache) -> None:
    last = [[(sequence.tokens or sequence.prompt)[-1]] for sequence in running]
    positions = [len(sequence.prompt) + len(sequence.tokens) - 1 for sequence in running]
    step = Decode(kv_cache, model.tensor(positions), max(positions) + 1)
    output = model.network(
        model.tensor(last), position_ids=step.positions[:, None], use_cache=False, kv_cache=step
    )
    sampler.advance(running, output.logits[:, 0])


def _retire(model: Model, running: list[Sequence], kv_cache: KVCache) -> None:
    """Drop the finished sequences, and move those of the last rows into the rows that are free."""
    for row, sequence in enumerate(running):
        if isinstance(
            sequence.end, Exception
        ):  # Its NaNs would spoil the next sequence's attention.
            kv_cache.wipe(row)
    going_on = [row for row, sequence in enumerate(running) if not sequence.end]
    sources = [row for row in going_on if row >= len(going_on)]
    targets = [row for row, sequence in enumerate(running[: len(going_on)]) if sequence.end]
    if sources:
        length = max(len(running[row].prompt) + len(running[row].tokens) for row in sources)
        kv_cache.move(model.tensor(sources), model.tensor(targets), length)
    for source, target in zip(sources, targets, strict=True):
        running[target] = running[source]
    del running[len(going_on) :]


def _tokens_that_fit(model: Model) -> int:
    """Return the tokens that the KV cache may hold.

    They follow from the device's size and not from what is free, so that a job's batches repeat.
    """
    config, device = model.config, model.device
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    numbers = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    per_token = 2 * config.num_hidden_layers * heads * numbers * model.network.dtype.itemsize
    left = device.memory - model.network.get_memory_footprint()
    return int(left * _SHARE_OF_MEMORY[device.kind] // per_token)
