"""Flower, on loopback and read-only, since it has no login."""

from collections.abc import Callable

from flower.app import Flower
from flower.options import default_options
from flower.urls import settings

from shardmill.broker.address import Address
from shardmill.broker.app import create_app
from shardmill.broker.errors import UsageError

_LOOPBACK = "127.0.0.1"


def serve_flower(address: Address, port: int, announce: Callable[[str], None]) -> None:
    """Serve until interrupted. `announce` hears the page's URL."""
    options = default_options
    options.address, options.port, options.read_only = _LOOPBACK, port, True
    options.tasks_columns = "name,kwargs,state,result,received,runtime,worker"
    flower = Flower(capp=create_app(address), options=options, **settings)
    try:
        port = flower.start_http_server()
    except OSError as error:
        raise UsageError(
            f"Flower cannot listen on port {port} ({error.strerror}). Choose another with --port."
        ) from error
    announce(f"http://{_LOOPBACK}:{port}")
    try:
        flower.start()
    finally:
        flower.stop()
