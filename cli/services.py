"""`shardmill worker` and `shardmill flower`: the long-running parts of a cluster."""

import signal
from contextlib import closing, suppress

import click

from shardmill.broker import extras
from shardmill.broker.address import Address
from shardmill.broker.errors import UsageError
from shardmill.broker.ledger import Ledger
from shardmill.broker.queues import expand
from shardmill.broker.specs import SPECS
from shardmill.cli.options import broker_option


@click.command()
@click.option(
    "--queues",
    default="cpu",
    metavar="NAMES",
    show_default=True,
    help="Groups such as cpu, or single queues such as bpe, with commas between.",
)
@click.option(
    "--concurrency",
    metavar="N",
    type=click.IntRange(min=1),
    help="Processes for the cpu group.  [default: the cores, as memory allows]",
)
@broker_option
def worker(queues: str, concurrency: int | None, broker: str | None) -> None:
    """Run a cluster's jobs on this machine.

    SIGTERM or Ctrl-C lets the running units end. A second one stops at once.
    """
    names = [name.strip() for name in queues.split(",")]
    served = expand(names)
    if not (jobs := [spec for spec in SPECS.values() if spec.queue in served]):
        raise UsageError(f"No job of this version runs on {queues}. Give --queues cpu.")
    # A group means those of its queues that this install can serve.
    installed = [spec for spec in jobs if extras.is_installed(spec.queue)]
    for spec in jobs:
        if spec.queue in names or not installed:
            extras.require(spec.queue)
    from shardmill.workers.node import Node, pools_for

    address = _reachable(broker)
    pools = pools_for(installed, concurrency)
    for pool in pools:
        click.echo(
            f"Serving {', '.join(pool.queues)} at {address}, {pool.slots} at once.", err=True
        )
    Node(address, pools).run()


@click.command()
@click.option(
    "--port",
    default=5555,
    metavar="N",
    type=click.IntRange(0, 65535),
    show_default=True,
    help="The port on loopback.",
)
@broker_option
def flower(port: int, broker: str | None) -> None:
    """Show a cluster's workers and their tasks in the browser."""
    extras.require("flower")
    from shardmill.workers.dashboard import serve_flower

    address = _reachable(broker)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        serve_flower(address, port, lambda url: click.echo(f"Flower is at {url}", err=True))


def _reachable(url: str | None) -> Address:
    """A wrong address fails now. A broker that goes away later is waited for."""
    address = Address.resolve(url)
    with closing(Ledger(address)) as ledger:
        ledger.ping()
    return address
