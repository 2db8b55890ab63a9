"""The URLs of OpenAI-compatible servers, and which of them a worker may call."""

import os
from collections.abc import Sequence
from urllib.parse import urlsplit

from shardmill.broker.errors import UsageError
from shardmill.broker.settings import Settings
from shardmill.broker.wording import this_worker

_ALLOWED = "SHARDMILL_WORKER_ENDPOINTS"


def base_url(text: str) -> str:
    """Return an endpoint's URL in the one form in which it is compared. Else raise `ValueError`.

    No message repeats the URL, since it may hold a key.
    """
    url = urlsplit(text.strip())
    if "@" in url.netloc or url.query or url.fragment:
        raise ValueError(
            "--endpoint cannot have a login or a query, since the URL is stored with the job. "
            "Give the workers the key as SHARDMILL_ENDPOINT_KEY."
        )
    has_space = any(map(str.isspace, url.netloc + url.path))
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or has_space:
        raise ValueError("--endpoint must be a base URL, such as http://127.0.0.1:8000/v1.")
    path = url.path.rstrip("/").removesuffix("/completions").removesuffix("/chat")
    return f"{url.scheme}://{url.netloc.lower()}{path}"


def allow(urls: Sequence[str]) -> None:
    """Let this worker call these endpoints, and no others."""
    os.environ[_ALLOWED] = " ".join(urls)


def key_for(url: str) -> str | None:
    """Return this worker's key for an endpoint. Refuse one that it was not started with.

    The setting is one key for all endpoints, or has a line "URL KEY" for each that has one.
    """
    if url not in os.environ.get(_ALLOWED, "").split():
        raise UsageError(
            f"{url} is no endpoint of {this_worker()}. "
            f"Start it with: shardmill worker --endpoint {url}"
        )
    match [line.split() for line in (Settings.load().key_of_endpoints() or "").splitlines()]:
        case [[key]]:
            return key
        case lines:
            try:
                return {base_url(own): key for own, key in filter(None, lines)}.get(url)
            except ValueError:
                raise UsageError(
                    'SHARDMILL_ENDPOINT_KEY must be one key, or have lines of the form "URL KEY".'
                ) from None
