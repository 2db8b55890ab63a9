"""`shardmill jobs`, `status`, `wait`, `cancel` and `retry`: a cluster's jobs, by their ids."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from shardmill.broker.errors import ShardmillError
from shardmill.cli.following import await_plan, follow
from shardmill.cli.options import broker_option
from shardmill.cli.summary import describe_job, describe_jobs
from shardmill.client import Client, Job, JobStatus

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _on_one_job(action: Callable[..., int | None]) -> click.Command:
    def command(job_id: str, broker: str | None, **options: Any) -> int | None:
        with Client(broker) as mill:
            return action(mill.job(job_id), **options)

    for option in (broker_option, _json_option, click.argument("job_id", metavar="ID")):
        option(command)
    return click.command(action.__name__, help=action.__doc__)(command)


@click.command()
@click.option(
    "--latest",
    default=20,
    metavar="N",
    type=click.IntRange(0),
    show_default=True,
    help="Ended jobs to list.",
)
@_json_option
@broker_option
def jobs(latest: int, as_json: bool, broker: str | None) -> None:
    """List a cluster's running jobs, and those that ended last."""
    with Client(broker) as mill:
        found = mill.jobs(latest)
    click.echo(
        f"[{','.join(job.model_dump_json() for job in found)}]" if as_json else describe_jobs(found)
    )


@_on_one_job
def status(job: Job[Any], as_json: bool) -> None:
    """Show how far a job is."""
    _print(job.status(), as_json)


@_on_one_job
def wait(job: Job[Any], as_json: bool) -> int:
    """Follow a job to its end, and exit as its own command would."""
    return _follow(job, as_json)


@_on_one_job
def retry(job: Job[Any], as_json: bool, is_detached: bool) -> int:
    """Start a job that does the units which are missing or had failed records, and follow it.

    The input files may have been mended meanwhile.
    """
    again = job.retry()
    if not is_detached:
        return _follow(again, as_json)
    await_plan(again)
    click.echo(again.status().model_dump_json() if as_json else again.id)
    return 0


retry.params.append(
    click.Option(
        ["--detach", "is_detached"], is_flag=True, help="Print the new job's id and return."
    )
)


@_on_one_job
def cancel(job: Job[Any], as_json: bool) -> None:
    """Stop a job. What it has committed stays, and retry goes on from there."""
    _print(job.cancel(), as_json)


def _follow(job: Job[Any], as_json: bool) -> int:
    try:
        return follow(job, None, f"Detached: job {job.id} goes on.")
    finally:
        if as_json:
            with suppress(ShardmillError):
                _print(job.status(), as_json)


def _print(status: JobStatus, as_json: bool) -> None:
    click.echo(status.model_dump_json() if as_json else describe_job(status))
