"""Start Flower. It has a login, or else it stays on loopback and only shows."""

from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from flower.app import Flower
from flower.options import default_options
from flower.urls import handlers, settings
from tornado.template import BaseLoader, Template
from tornado.web import ErrorHandler, url

from shardmill.broker.address import Address
from shardmill.broker.app import create_app
from shardmill.broker.errors import UsageError
from shardmill.broker.settings import Settings
from shardmill.client import AsyncClient
from shardmill.workers.dashboard.metrics import Metrics
from shardmill.workers.dashboard.views import Cancel, JobCards, JobsPage

USER = "shardmill"

_PAGES = Path(__file__).with_name("pages")
_FIRST_TAB = '<ul class="app-nav navbar-nav">'


class _Dashboard(Flower):  # type: ignore[misc]
    def find_handler(self, request: Any, **options: Any) -> Any:
        """Refuse a foreign host name if there is no login.

        A page whose own name points to loopback could otherwise read everything.
        """
        if self.options.basic_auth or is_loopback(request.host_name.strip("[]")):
            return super().find_handler(request, **options)
        return self.get_handler_delegate(request, ErrorHandler, {"status_code": 403})


class _Templates(BaseLoader):
    """Flower's templates, with ours beside them and a tab for them."""

    def __init__(self, folder: str) -> None:
        super().__init__()
        self._folder = folder

    def resolve_path(self, name: str, parent_path: str | None = None) -> str:
        return name

    def load(self, name: str, parent_path: str | None = None) -> Template:
        if name not in self.templates:
            path = _PAGES / name if (_PAGES / name).exists() else Path(self._folder, name)
            text = path.read_text("utf-8")
            if name == "navbar.html":
                text = text.replace(_FIRST_TAB, _FIRST_TAB + '{% include "tab.html" %}', 1)
            self.templates[name] = Template(text, name=name, loader=self)
        return self.templates[name]


def serve_flower(address: Address, host: str, port: int, announce: Callable[[int], None]) -> None:
    """Serve until interrupted. `announce` hears the port."""
    password = Settings.load().password_of_flower()
    if not password and not is_loopback(host):
        raise UsageError(
            f"Flower needs a login to listen on {host}. "
            "Set SHARDMILL_FLOWER_PASSWORD or SHARDMILL_FLOWER_PASSWORD_FILE."
        )
    if password and not password.isascii():
        raise UsageError("Flower can only check a password in ASCII. Choose another.")
    options = default_options
    options.address, options.port = host, port
    options.basic_auth = [f"{USER}:{password}"] if password else []
    options.read_only = True  # Flower's own actions would work behind the ledger's back.
    options.tasks_columns = "name,kwargs,state,result,received,runtime,worker"
    handlers[:0] = [
        url("/jobs", JobsPage, name="jobs"),
        url("/jobs/cards", JobCards),
        url(r"/jobs/(\w+)/cancel", Cancel),
        url("/metrics", Metrics),
    ]
    flower = _Dashboard(
        capp=create_app(address),
        options=options,
        template_loader=_Templates(settings["template_path"]),
        address=address,
        mill=AsyncClient(address.url),
        **settings,
    )
    try:
        announce(flower.start_http_server())
    except OSError as error:
        raise UsageError(
            f"Flower cannot listen on port {port} ({error.strerror}). Choose another with --port."
        ) from error
    try:
        flower.start()
    finally:
        flower.stop()


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"
