"""`shardmill report`."""

import click

from shardmill.broker.install import extras
from shardmill.broker.specs.spec import locate_if_path
from shardmill.client.locations import absolute, absolute_input


@click.command()
@click.argument("output", metavar="OUT")
@click.option(
    "--compare",
    metavar="PATH|NAME",
    multiple=True,
    help="For a tokenizer: another to show beside it. Repeat it for more.",
)
@click.option(
    "--eval",
    "evaluate",
    metavar="INPUT",
    multiple=True,
    help="For a tokenizer: text to try it on, in place of its own corpus. Repeat it for more.",
)
def report(output: str, compare: tuple[str, ...], evaluate: tuple[str, ...]) -> None:
    """Write OUT/report.html: a finished job's counts, failures, charts and a sample."""
    extras.require("worker")
    from shardmill.tasks.report.page import write_report

    others = [locate_if_path(name, absolute) for name in compare]
    click.echo(write_report(absolute(output), others, [*map(absolute_input, evaluate)]))
