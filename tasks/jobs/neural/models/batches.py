"""Run inputs in batches of like length, sized by their tokens. When memory runs out, halve."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from shardmill.tasks.api import checkpoint
from shardmill.tasks.jobs.neural.models.memory import (
    if_it_fits,
    too_large,
)

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_batches(
    items: Sequence[Item],
    lengths: Sequence[int],
    work: Callable[[Sequence[Item]], Sequence[Result | Exception]],
    tokens: int,
    *,
    may_pad: bool = True,
    may_mix: bool = False,
) -> list[Result | Exception]:
    """Run work on batches of items, and return the results in the items' order.

    A batch has at most `tokens`, or else one item. Its items have one length unless it `may_pad`,
    and differ by at most half unless it `may_mix` them all.

    The longest go first, so a lack of memory shows at once.
    """
    order = sorted(range(len(items)), key=lambda place: -lengths[place])
    results: dict[int, Result | Exception] = {}
    done, total = 0, sum(lengths) + 1
    while (at := len(results)) < len(order):
        checkpoint(done / total)
        longest = lengths[order[at]]
        shortest = 0 if may_mix else longest // 2 if may_pad else longest
        batch = order[at : at + max(tokens // max(longest, 1), 1)]
        batch = [place for place in batch if lengths[place] >= shortest]
        outcomes = if_it_fits(work, [items[place] for place in batch])
        if outcomes is None and len(batch) > 1:
            tokens = len(batch) // 2 * longest
            continue
        results.update(zip(batch, outcomes or [too_large()], strict=True))
        done += sum(lengths[place] for place in batch)
    return [results[place] for place in range(len(items))]


def by_record(
    inputs: Sequence[Sequence[Item] | Exception],
    run: Callable[[Sequence[Item]], Sequence[Result | Exception]],
) -> Iterator[list[Result] | Exception]:
    """Run the inputs of all records together. A record fails if any of its inputs does."""
    results = iter(run([item for own in inputs if not isinstance(own, Exception) for item in own]))
    for own in inputs:
        outcomes = [own] if isinstance(own, Exception) else list(islice(results, len(own)))
        errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
        yield errors[0] if errors else [o for o in outcomes if not isinstance(o, Exception)]
