"""`shardmill JOB`: one command for each kind of job."""

import time
from typing import Any

import click

from shardmill.broker.errors import UsageError
from shardmill.broker.settings import Settings
from shardmill.broker.specs import Spec
from shardmill.cli.options import broker_option, options_of, spec_from
from shardmill.cli.progress import show_progress
from shardmill.cli.summary import describe
from shardmill.client import Client

_DONE, _DONE_WITH_FAILED_RECORDS = 0, 3


def job_command(kind: type[Spec]) -> click.Command:
    @click.command(
        kind.job,
        params=list(options_of(kind)),
        help=f"{kind.__doc__}\n\nAn INPUT is a JSONL file, a folder or a glob. The same command "
        "resumes a job that was stopped, and does nothing for one that is finished.",
    )
    @click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
    @click.option("-o", "--output", metavar="OUT", required=True, help="The output folder.")
    @click.option("--overwrite", is_flag=True, help="Replace an earlier job's output.")
    @click.option(
        "--workers",
        metavar="N",
        type=click.IntRange(min=1),
        help="Worker processes to start, without a broker.  [default: the cores, as memory allows]",
    )
    @broker_option
    @click.option("--detach", is_flag=True, help="With a broker: print the job's id and return.")
    def command(
        inputs: tuple[str, ...],
        output: str,
        overwrite: bool,
        workers: int | None,
        broker: str | None,
        detach: bool,
        **fields: Any,
    ) -> int:
        started = time.monotonic()
        spec = spec_from(kind, fields)
        is_local = not (broker or Settings.load().broker_url)
        if detach and is_local:
            raise UsageError("--detach needs a cluster. Give its broker with --broker.")
        if workers and not is_local:
            raise UsageError(
                "--workers is for a job without a broker. "
                "On a cluster, use: shardmill worker --concurrency N"
            )
        with Client.local(workers) if is_local else Client(broker) as mill:
            job = mill.submit(spec, inputs, output=output, overwrite=overwrite)
            if detach:
                click.echo(job.id)
                return _DONE
            try:
                with show_progress(expects_worker=is_local) as show:
                    summary = job.wait(progress=show)
            except KeyboardInterrupt:
                again = "Run the same command again"
                stopped = f"Stopped. {again}{', without --overwrite,' * overwrite} to resume."
                detached = f"Detached: job {job.id} goes on. {again} to follow it."
                click.echo(stopped if is_local else detached, err=True)
                raise
        click.echo(describe(summary, time.monotonic() - started), err=True)
        return _DONE_WITH_FAILED_RECORDS if summary.records.failed else _DONE

    return command
