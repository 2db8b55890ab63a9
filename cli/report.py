"""`shardmill report`."""

import click

from shardmill.broker import extras
from shardmill.client.locations import absolute


@click.command()
@click.argument("output", metavar="OUT")
def report(output: str) -> None:
    """Write OUT/report.html: a finished job's counts, failures, charts and a sample."""
    extras.require("annotate")
    from shardmill.tasks.report.page import write_report

    click.echo(write_report(absolute(output)))
