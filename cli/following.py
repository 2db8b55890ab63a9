"""Stay with a job: until it is planned, or to its end."""

import time
from typing import Any

import click

from shardmill.cli.progress import show_progress
from shardmill.cli.summary import describe
from shardmill.client import Job

DONE, DONE_WITH_FAILED_RECORDS = 0, 3


def follow(
    job: Job[Any], started: float | None, on_interrupt: str, *, is_local: bool = False
) -> int:
    """Show its progress and its summary, and return the exit status.

    The summary's time is that since `started`, or else the job's own.
    """
    try:
        with show_progress(expects_worker=is_local) as show:
            summary = job.wait(progress=show)
    except KeyboardInterrupt:
        click.echo(on_interrupt, err=True)
        raise
    own = sum(stage.seconds for stage in job.status().stages)
    click.echo(describe(summary, time.monotonic() - started if started else own), err=True)
    return DONE_WITH_FAILED_RECORDS if summary.records.failed else DONE


def await_plan(job: Job[Any]) -> None:
    """Stay until the job is planned, if a worker is there to do it: it may be refused."""
    while (status := job.status()).state == "running":
        if status.started or status.unserved_queue:
            return
        time.sleep(0.05)
    job.wait()
