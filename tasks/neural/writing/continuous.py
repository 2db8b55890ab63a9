"""Continuous batching: a finished draft leaves its slot at once, and a waiting one takes it."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from shardmill.tasks.neural.batches import if_it_fits, too_large
from shardmill.tasks.neural.model import Model
from shardmill.tasks.neural.writing.drafts import Draft, Rules
from shardmill.tasks.neural.writing.slots import ATTENTION, Prompts, Slots, Step
from shardmill.tasks.pulse import pulse

#: Their attention is no more than what `slots` does. A test holds each to transformers' result.
ARCHITECTURES = {
    "gemma", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama", "mistral", "mixtral", "olmo2",
    "phi", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3", "starcoder2",
}  # fmt: skip

_MOST_SLOTS = {"cpu": 96, "mps": 128, "cuda": 512}
#: Of the memory that the model leaves, for keys and values.
_SHARE_OF_MEMORY = {"cpu": 0.15, "mps": 0.3, "cuda": 0.6}
_NARROW = 512  # Slots up to this width are not worth a new start to make them narrower.
_ADMITTED_AT = 8  # Prompts are read when one in this many slots is free, so several go together.


def can_run(model: Model) -> bool:
    return model.config.model_type in ARCHITECTURES and not model.last_near_position


def write(model: Model, drafts: Sequence[Draft], rules: Rules) -> None:
    """Drafts go longest first, in groups of like length, since all slots are equally wide."""
    if model.config._attn_implementation != ATTENTION:
        model.network.set_attn_implementation(ATTENTION)

    def report() -> None:
        done = sum(1 if draft.end else len(draft.tokens) / draft.room for draft in drafts)
        pulse(done / (len(drafts) + 1))

    waiting = sorted(drafts, key=lambda draft: -draft.longest)
    tokens = _tokens_that_fit(model)
    while waiting := [draft for draft in waiting if not draft.end]:
        group, count = _next_group(waiting, tokens, _MOST_SLOTS[model.device.kind])
        if if_it_fits(partial(_write_group, model, rules, count, report), group) is None:
            if count == 1:
                group[0].end = too_large()
            else:
                tokens = count // 2 * group[0].longest


def _next_group(waiting: Sequence[Draft], tokens: int, most: int) -> tuple[list[Draft], int]:
    """The longest drafts and their number of slots. With one slot, a draft goes alone."""
    width = waiting[0].longest
    group = [draft for draft in waiting if draft.longest > width // 4 or width <= _NARROW]
    count = max(min(tokens // width, most, len(group)), 1)
    return group[: 1 if count == 1 else None], count


def _write_group(
    model: Model, rules: Rules, count: int, report: Callable[[], None], group: Sequence[Draft]
) -> bool:
    unfinished = (draft for draft in group if not draft.end)
    waiting = deque(sorted(unfinished, key=lambda draft: -len(draft.prompt)))
    slots = Slots(count, group[0].longest)
    running: list[Draft] = []  # By their slots.
    while waiting or running:
        while waiting and count - len(running) >= max(count // _ADMITTED_AT, 1):
            running += _admit(model, waiting, slots, len(running))
            report()
        _step(model, rules, running, slots)
        _retire(model, running, slots)
        report()
    return True


def _admit(model: Model, waiting: deque[Draft], slots: Slots, first: int) -> list[Draft]:
    """Read some prompts, up to their last tokens. Those are left for the next step."""
    most = min(slots.count - first, model.device.batch_tokens // len(waiting[0].prompt))
    drafts = [waiting.popleft() for _ in range(min(max(most, 1), len(waiting)))]
    for draft in drafts:
        draft.start_over()
    if width := max(len(draft.prompt) for draft in drafts) - 1:
        ids = [(draft.prompt + [0] * width)[:width] for draft in drafts]
        model.network.base_model(model.tensor(ids), use_cache=False, slots=Prompts(slots, first))
    return drafts


def _step(model: Model, rules: Rules, running: Sequence[Draft], slots: Slots) -> None:
    last = [[(draft.tokens or draft.prompt)[-1]] for draft in running]
    positions = [len(draft.prompt) + len(draft.tokens) - 1 for draft in running]
    step = Step(slots, model.tensor(positions), max(positions) + 1)
    output = model.network(
        model.tensor(last), position_ids=step.positions[:, None], use_cache=False, slots=step
    )
    rules.advance(running, output.logits[:, 0])


def _retire(model: Model, running: list[Draft], slots: Slots) -> None:
    """The drafts of the last slots move into those that have become free."""
    for slot, draft in enumerate(running):
        if isinstance(draft.end, Exception):  # Its NaNs would spoil the next draft's attention.
            slots.wipe(slot)
    going_on = [slot for slot, draft in enumerate(running) if not draft.end]
    sources = [slot for slot in going_on if slot >= len(going_on)]
    targets = [slot for slot, draft in enumerate(running[: len(going_on)]) if draft.end]
    if sources:
        length = max(len(running[slot].prompt) + len(running[slot].tokens) for slot in sources)
        slots.move(model.tensor(sources), model.tensor(targets), length)
    for source, target in zip(sources, targets, strict=True):
        running[target] = running[source]
    del running[len(going_on) :]


def _tokens_that_fit(model: Model) -> int:
    """From the device's size and not from what is free, so that a job's batches repeat."""
    config, device = model.config, model.device
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    numbers = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    per_token = 2 * config.num_hidden_layers * heads * numbers * model.network.dtype.itemsize
    left = device.memory - model.network.get_memory_footprint()
    return int(left * _SHARE_OF_MEMORY[device.kind] // per_token)
