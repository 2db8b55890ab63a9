"""Continuous batching: a finished sequence leaves its row of the KV cache to a waiting one.

A model has one scheduler for as long as it is loaded. Whichever thread has the device takes the
next step for all, so a call of `run` joins the batch of a bulk unit, and of other calls.
"""

import heapq
from collections.abc import Callable
from itertools import count

from shardmill.tasks.api import checkpoint, is_awaited, share_device
from shardmill.tasks.jobs.neural.generation.kv_cache import ATTENTION, Decode, KVCache, Prefill
from shardmill.tasks.jobs.neural.generation.sampler import Sampler
from shardmill.tasks.jobs.neural.generation.sequence import Sequence
from shardmill.tasks.jobs.neural.models.architectures import DECODERS
from shardmill.tasks.jobs.neural.models.internals import attention_of
from shardmill.tasks.jobs.neural.models.memory import if_it_fits, too_large
from shardmill.tasks.jobs.neural.models.model import Model

_MOST_ROWS = {"cpu": 96, "mps": 128, "cuda": 512}
#: Rows beyond those, which only calls of `run` may take, so that they need not wait for one.
_SPARE_ROWS = 16
#: The KV cache's share of the memory that the model leaves, and the most that an idle one keeps.
_SHARE_OF_MEMORY, _IDLE_BYTES = {"cpu": 0.15, "mps": 0.3, "cuda": 0.6}, 128 << 20
_NARROW = 512  # Sequences up to this length are not worth telling apart by it.
_ADMITTED_AT = 8  # Prefill waits until one in this many rows is free, to batch several prompts.


def can_run(model: Model) -> bool:
    return model.config.model_type in DECODERS and not model.last_near_position


def generate(
    model: Model, sequences: list[Sequence], sampler: Sampler, on_end: Callable[[Sequence], None]
) -> None:
    scheduler: Scheduler = model.scheduler or Scheduler(model)
    model.scheduler, ended, finished = scheduler, list[Sequence](), 0
    scheduler.add(sequences, ended, is_awaited=is_awaited())
    own = set(sequences)
    try:
        while finished < len(sequences):
            if not ended:
                scheduler.step(sampler)
            while ended:
                finished += 1
                on_end(ended.pop(0))
            under_way = sum(len(s.tokens) / s.max_new_tokens for s in scheduler.running if s in own)
            checkpoint((finished + under_way) / (len(sequences) + 1))
            if finished < len(sequences):
                share_device()
    finally:
        scheduler.withdraw(own)


class Scheduler:
    def __init__(self, model: Model) -> None:
        if attention_of(model.config) != ATTENTION:
            model.network.set_attn_implementation(ATTENTION)
        self._model, self._kv_cache = model, KVCache()
        self._token_bytes = _bytes_per_token(model)
        # It follows from the device's size and not from what is free, so that batches repeat.
        left = model.device.memory - model.size
        self._most_tokens = int(left * _SHARE_OF_MEMORY[model.device.kind] // self._token_bytes)
        #: By their rows.
        self.running: list[Sequence] = []
        self._waiting: list[tuple[tuple[object, ...], Sequence]] = []
        #: For each sequence, its turn, and the list that it goes into when it has ended.
        self._places: dict[Sequence, tuple[tuple[object, ...], list[Sequence]]] = {}
        self._numbers = count()
        #: The sequences of the last step that failed. The limit holds until they have ended.
        self._row_limit: int | None = None
        self._failed: list[Sequence] = []

    def add(self, sequences: list[Sequence], ended: list[Sequence], *, is_awaited: bool) -> None:
        """Queue sequences: those of a short call, then of a long call, and then of a unit.

        The many go the longest first, since all rows have one width, and then by their prompts.
        """
        is_urgent = is_awaited and len(sequences) <= _SPARE_ROWS
        for sequence in sequences:
            size = max(sequence.longest, _NARROW).bit_length()
            order = (
                (next(self._numbers),)
                if is_urgent
                else (-size, sequence.prompt, next(self._numbers))
            )
            self._places[sequence] = (not is_urgent, not is_awaited, *order), ended
            heapq.heappush(self._waiting, (self._places[sequence][0], sequence))

    def withdraw(self, sequences: set[Sequence]) -> None:
        """Drop those of a caller's sequences that have not ended."""
        if unfinished := sequences & self._places.keys():
            self._waiting = sorted(each for each in self._waiting if each[1] not in unfinished)
            for sequence in unfinished:
                sequence.end = ValueError("Nobody waits for it.")
            self._retire()
            for sequence in unfinished:
                self._places.pop(sequence, None)
        if not self._places:
            self._row_limit = None
            if self._kv_cache.count * self._kv_cache.width * self._token_bytes > _IDLE_BYTES:
                self._kv_cache = KVCache()

    def step(self, sampler: Sampler) -> None:
        """Read some waiting prompts, or else write a token for each running sequence."""
        if self._failed and self._places.keys().isdisjoint(self._failed):
            self._failed, self._row_limit = [], None
        if if_it_fits(self._step, sampler) is None:
            self._make_do_with_less()

    def _step(self, sampler: Sampler) -> bool:
        try:
            if not self._prefill():
                self._decode(sampler)
                self._retire()
        except BaseException:
            self._start_over()
            raise
        return True

    def _start_over(self) -> None:
        """Put the running sequences back, since a failed step leaves the cache half written."""
        self._failed, self._kv_cache = self.running, KVCache()
        for sequence in self.running:
            heapq.heappush(self._waiting, (self._places[sequence][0], sequence))
        self.running = []

    def _make_do_with_less(self) -> None:
        if len(self._failed) == 1 and self._row_limit == 1:
            [sequence] = self._failed
            sequence.end = too_large()
            self._waiting = sorted(each for each in self._waiting if each[1] is not sequence)
            self._places.pop(sequence)[1].append(sequence)
        else:
            self._row_limit = max(len(self._failed) // 2, 1)

    def _admissible(self) -> int:
        """Return how many sequences may start now, and size the cache for them."""
        (is_bulk, *_), sequence = self._waiting[0]
        width = max(each.longest for each in (sequence, *self.running))
        most = _MOST_ROWS[self._model.device.kind] + (0 if is_bulk else _SPARE_ROWS)
        most = min(self._row_limit or most, max(self._most_tokens // width, 1))
        rows, cache = min(most, len(self.running) + len(self._waiting)), self._kv_cache
        free = rows - len(self.running)
        if free < (min(max(most // _ADMITTED_AT, 1), len(self._waiting)) if is_bulk else 1):
            return 0
        if rows > cache.count or width > cache.width:
            if not is_bulk:  # More calls may follow, and each resize copies the cache.
                rows = min(2 * rows, most)
            # Waiting sequences of this size may be a little longer.
            longest = max(each.longest for _, each in heapq.nsmallest(rows, self._waiting))
            cache.resize(rows, max(width, min(longest, self._most_tokens // rows)))
        return free

    def _prefill(self) -> bool:
        """Read prompts, up to their last tokens, but for what the cache holds. Say if any were."""
        if not self._waiting or not (free := self._admissible()):
            return False
        step, cache, kind = Prefill(self._kv_cache), self._kv_cache, self._waiting[0][0][0]
        while free and self._waiting and len(step.ids) < self._model.device.batch_tokens:
            (own_kind, *_), sequence = self._waiting[0]
            if own_kind != kind or sequence.longest > cache.width:
                break
            heapq.heappop(self._waiting)
            sequence.start_over()
            step.add(len(self.running), sequence.prompt[:-1])
            self.running.append(sequence)
            free -= 1
        if step.ids:
            ids, positions = self._model.tensor([step.ids]), self._model.tensor([step.positions])
            self._model.network.base_model(
                ids, position_ids=positions, use_cache=False, kv_cache=step
            )
        else:
            step.copy_prefixes()
        return True

    def _decode(self, sampler: Sampler) -> None:
        model, running = self._model, self.running
        last = [[(sequence.tokens or sequence.prompt)[-1]] for sequence in running]
        positions = [len(sequence.prompt) + len(sequence.tokens) - 1 for sequence in running]
        step = Decode(self._kv_cache, model.tensor(positions), max(positions) + 1)
        output = model.network(
            model.tensor(last), position_ids=step.positions[:, None], use_cache=False, kv_cache=step
        )
        sampler.advance(running, output.logits[:, 0])

    def _retire(self) -> None:
        """Drop the finished sequences, and move those of the last rows into the free ones."""
        running = self.running
        for row, sequence in enumerate(running):
            if isinstance(sequence.end, Exception):  # Its NaNs would spoil the row's next sequence.
                self._kv_cache.wipe(row)
            if sequence.end:
                self._places.pop(sequence)[1].append(sequence)
        going_on = [row for row, sequence in enumerate(running) if not sequence.end]
        sources = [row for row in going_on if row >= len(going_on)]
        targets = [row for row, sequence in enumerate(running[: len(going_on)]) if sequence.end]
        if sources:
            length = max(len(running[row].prompt) + len(running[row].tokens) for row in sources)
            self._kv_cache.move(sources, targets, length)
        for source, target in zip(sources, targets, strict=True):
            running[target] = running[source]
        del running[len(going_on) :]


def _bytes_per_token(model: Model) -> int:
    config = model.config
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    numbers = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return int(2 * config.num_hidden_layers * heads * numbers * model.network.dtype.itemsize)
