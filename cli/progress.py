"""Progress on stderr: a bar for each stage on a terminal, and plain lines elsewhere."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from shardmill.broker.figures import figures_of
from shardmill.broker.queues import how_to_serve
from shardmill.client import JobStatus

_LINE_SECONDS = 10
_REDRAW_SECONDS = 0.1


@contextmanager
def show_progress(*, expects_worker: bool) -> Iterator[Callable[[JobStatus], None]]:
    """Give a function that draws a job's status.

    With `expects_worker` one is being started, so the user is not asked for one.
    """
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    said: set[str] = set()
    with _bars(console) if console.is_interactive else _lines(console) as draw:

        def show(status: JobStatus) -> None:
            # On a cluster, other commands can use the id. A job that is refused needs none.
            name = [f"Job {status.id}."] if status.started and not expects_worker else []
            for notice in [*name, *notices_of(status, expects_worker)]:
                if notice not in said:
                    said.add(notice)
                    console.print(notice)
            draw(status)

        yield show


def notices_of(status: JobStatus, expects_worker: bool) -> Iterator[str]:
    yield from status.notices
    if status.unserved_queue and not expects_worker:
        yield (
            f"No worker serves the {status.unserved_queue} queue, so the job waits. "
            f"Start one on this broker with: {how_to_serve(status.unserved_queue)}"
        )


@contextmanager
def _bars(console: Console) -> Iterator[Callable[[JobStatus], None]]:
    columns = TextColumn("{task.description}"), BarColumn(20), TextColumn("{task.fields[figures]}")
    bars: dict[str, TaskID] = {}
    drawn = 0.0
    with Progress(*columns, console=console, auto_refresh=False) as progress:

        def draw(status: JobStatus) -> None:
            nonlocal drawn
            for stage in status.stages:
                if stage.measure:
                    if stage.name not in bars:
                        bars[stage.name] = progress.add_task(stage.name, figures="")
                    total = stage.done if stage.state == "done" else stage.total
                    progress.update(
                        bars[stage.name],
                        total=total,
                        completed=stage.done,
                        figures=figures_of(stage, is_live=status.state == "running"),
                    )
            if time.monotonic() - drawn >= _REDRAW_SECONDS:
                drawn = time.monotonic()
                progress.refresh()

        yield draw


@contextmanager
def _lines(console: Console) -> Iterator[Callable[[JobStatus], None]]:
    """Give a function that prints a line when a stage starts or ends, and every few seconds."""
    last: dict[str, tuple[str, float]] = {}

    def draw(status: JobStatus) -> None:
        for stage in status.stages:
            state, printed = last.get(stage.name, ("waiting", 0))
            is_due = state == "running" and time.monotonic() - printed >= _LINE_SECONDS
            if stage.measure and (stage.state != state or is_due):
                last[stage.name] = stage.state, time.monotonic()
                console.print(
                    f"{stage.name}: {figures_of(stage, is_live=status.state == 'running')}"
                )

    yield draw
