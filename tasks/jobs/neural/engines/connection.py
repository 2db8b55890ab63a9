"""HTTP to one OpenAI-compatible server. aiohttp's errors end here."""

import re
from collections.abc import Mapping
from contextlib import suppress
from errno import ECONNREFUSED
from functools import cached_property
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec

from shardmill.tasks.api import Settings, gist_of
from shardmill.tasks.jobs.neural.engines.bodies import body_of
from shardmill.tasks.jobs.neural.engines.dialects import BY_OWNER, GENERIC, Dialect
from shardmill.tasks.jobs.neural.engines.replies import (
    Denied,
    Down,
    Fault,
    Late,
    completion_in,
    error_in,
)
from shardmill.tasks.jobs.neural.llm.requests import Completion, Request

_CONNECT_SECONDS = _LISTING_SECONDS = 30
_KEEP_ALIVE_SECONDS = 4  # uvicorn and llama.cpp close an idle connection after 5.
#: OpenAI's reasoning models say so, also behind a gateway whose dialect is not known.
_WANTS_NEWER_LIMIT = re.compile(rb"(?i)use \W*max_completion_tokens")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_SHORTEST_SECRET = 8  # A key such as "none" is none, and would be found in ordinary words.


class Connection:
    def __init__(self, url: str, key: str | None) -> None:
        self.url, self._key, self._dialect = url, key, GENERIC
        self.reply_seconds = Settings.load().reply_seconds

    async def list_models(self) -> list[str] | None:
        """Return the server's models, or None if it does not tell. This also finds its dialect."""
        status, headers, content = await self._exchange(
            "GET", f"{self.url}/models", None, _LISTING_SECONDS
        )
        if status == 401 or status in (429, 502, 503, 504):
            raise error_in(status, headers, self._without_key(content))
        with suppress(ValueError, TypeError, KeyError, IndexError):
            models = msgspec.json.decode(content)["data"]
            owners = [model["owned_by"] for model in models if "owned_by" in model]
            self._dialect = next((BY_OWNER[each] for each in owners if each in BY_OWNER), GENERIC)
            return [str(model["id"]) for model in models] or None
        return None

    async def check_health(self) -> None:
        """Raise `Fault` unless the server's /health, beside its /v1, says that all is well."""
        url = f"{self.url.removesuffix('/v1')}/health"
        if (status := (await self._exchange("GET", url, None, _LISTING_SECONDS))[0]) != 200:
            raise Down(f"its health is {status}")

    async def complete(self, request: Request, model: str) -> Completion:
        """Send a request once. Raise `ValueError`, `Fault` or `Denied` as the reply says."""
        path = (
            "embeddings" if request.embeds else "completions" if request.raw else "chat/completions"
        )
        dialect = self._dialect
        body = msgspec.json.encode(body_of(request, model, dialect))
        status, headers, content = await self._exchange(
            "POST", f"{self.url}/{path}", body, self.reply_seconds
        )
        if status == 400 and _WANTS_NEWER_LIMIT.search(content) and dialect != self._newer_dialect:
            self._dialect = self._newer_dialect
            return await self.complete(request, model)
        if status != 200:
            raise error_in(status, headers, self._without_key(content))
        try:
            return completion_in(content, request, model, self._dialect)
        except Fault as fault:
            raise Fault(self._without_key(str(fault).encode()).decode()) from None

    async def close(self) -> None:
        await self._session.close()

    async def _exchange(
        self, method: str, url: str, body: bytes | None, seconds: float
    ) -> tuple[int, Mapping[str, str], bytes]:
        try:
            async with self._session.request(
                method,
                url,
                data=body,
                allow_redirects=False,  # The key goes to this URL and no other.
                timeout=aiohttp.ClientTimeout(seconds, sock_connect=_CONNECT_SECONDS),
            ) as response:
                return response.status, response.headers, await response.read()
        except aiohttp.ClientConnectorCertificateError as error:
            raise Denied(gist_of(error)) from None
        except aiohttp.ClientConnectorError as error:
            if "WRONG_VERSION_NUMBER" in str(error):
                raise Denied("it speaks http, and not https") from None
            raise Down(
                "no server is there" if error.errno == ECONNREFUSED else gist_of(error)
            ) from None
        except aiohttp.ConnectionTimeoutError:
            raise Down(f"no connection within {_CONNECT_SECONDS} s") from None
        except TimeoutError:
            raise Late(
                f"no reply within {seconds:g} s, as SHARDMILL_REPLY_SECONDS allows"
            ) from None
        except (aiohttp.ClientError, OSError) as error:
            raise Fault(f"the connection broke: {type(error).__name__}") from None

    @property
    def _newer_dialect(self) -> Dialect:
        return self._dialect._replace(limit_field="max_completion_tokens")

    def _without_key(self, content: bytes) -> bytes:
        """Blank the key out of an error, since a server may quote it."""
        if self._key and len(self._key) >= _SHORTEST_SECRET:
            return content.replace(self._key.encode(), b"[key]")
        return content

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        headers = {"Content-Type": "application/json"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        url = urlsplit(self.url)
        is_direct = url.hostname in _LOOPBACK or proxy_bypass(url.netloc)
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            headers=headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=None if is_direct else getproxies().get(url.scheme),
        )
