"""`shardmill worker` and `shardmill flower`: the long-running parts of a cluster."""

import signal
from contextlib import closing, suppress

import click
from pydantic import ByteSize, TypeAdapter, ValidationError

from shardmill.broker import extras
from shardmill.broker.address import Address
from shardmill.broker.errors import UsageError
from shardmill.broker.ledger import Ledger
from shardmill.broker.queues import GROUPS, expand, extra_of
from shardmill.broker.settings import DeviceChoice
from shardmill.cli.options import broker_option, device_option


def _size(text: str) -> int:
    try:
        return TypeAdapter(ByteSize).validate_python(text)
    except ValidationError:
        raise click.BadParameter("Give a size such as 12GB.") from None


@click.command()
@click.option(
    "--queues",
    default="cpu",
    metavar="NAMES",
    show_default=True,
    help="The groups cpu and gpu, or single queues such as bpe, with commas between.",
)
@click.option(
    "--concurrency",
    metavar="N",
    type=click.IntRange(min=1),
    help="Processes for the cpu group.  [default: the cores, as memory allows]",
)
@device_option
@click.option(
    "--model-memory",
    metavar="SIZE",
    type=_size,
    help="What loaded transformers may take on each device, such as 12GB.  "
    "[default: 80% of a GPU's memory, or half of the machine's]",
)
@broker_option
def worker(
    queues: str,
    concurrency: int | None,
    device: DeviceChoice | None,
    model_memory: int | None,
    broker: str | None,
) -> None:
    """Run a cluster's jobs on this machine.

    SIGTERM or Ctrl-C lets the running units end. A second one stops at once.
    """
    served = _installed([name.strip() for name in queues.split(",")])
    from shardmill.workers.devices import find_devices
    from shardmill.workers.node import Node, pools_for

    address = _reachable(broker)
    has_gpu_group = not set(served).isdisjoint(GROUPS["gpu"])
    if (device or model_memory) and not has_gpu_group:
        raise UsageError("--device and --model-memory are for --queues gpu.")
    devices = find_devices(device, model_memory) if has_gpu_group else []
    pools = pools_for(served, concurrency, devices)
    for pool in pools:
        click.echo(f"Serving {pool.describe(address)}.", err=True)
    Node(address, pools).run()


def _installed(names: list[str]) -> list[str]:
    """The queues to serve. A group means those of its queues that this install can."""
    for name in names:
        needed = [extra_of(queue) for queue in expand([name])]
        if not any(map(extras.is_installed, needed)):
            extras.require(needed[0])
    return [queue for queue in expand(names) if extras.is_installed(extra_of(queue))]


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
