"""The engine that calls an OpenAI-compatible server which somebody else runs."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from threading import Lock
from typing import TypeVar

from shardmill.tasks.api import Notify, StorageError, UsageError, key_for, some_of
from shardmill.tasks.jobs.neural.engines.backlog import Backlog, in_loop
from shardmill.tasks.jobs.neural.engines.connection import Connection
from shardmill.tasks.jobs.neural.engines.replies import Denied, Fault
from shardmill.tasks.jobs.neural.engines.server import Server, refusal_of, test_request
from shardmill.tasks.jobs.neural.llm.requests import Request

Value = TypeVar("Value")

_STARTING = Lock()


def backlog_of(url: str, requests_per_minute: int | None, tokens_per_minute: int | None) -> Backlog:
    """Return this process's backlog for an endpoint. Refuse one that the worker was not given."""
    with _STARTING:
        return _backlog_of(url, key_for(url), requests_per_minute, tokens_per_minute)


@cache
def _backlog_of(url: str, key: str | None, requests: int | None, tokens: int | None) -> Backlog:
    limits = {"requests": requests, "tokens": tokens}
    backlog = Backlog()
    Server(Connection(url, key), backlog, {name: most for name, most in limits.items() if most})
    return backlog


def models_of(url: str) -> list[str]:
    return _ask(url, Connection.list_models) or []


def only_model_of(url: str) -> str:
    """Return the model of a server that has one. Else ask the user to name it."""
    models = models_of(url)
    if len(models) != 1:
        listed = f" It has: {some_of(models)}." if models else ""
        raise UsageError(f"Give --model with the name that {url} has for the model.{listed}")
    return models[0]


def check_access(url: str, model: str, notify: Notify, test: Request) -> None:
    """Refuse a wrong key or model. A name that the server does not list may still be an alias."""

    async def check(connection: Connection) -> None:
        if (models := await connection.list_models()) and model not in models:
            try:
                with suppress(ValueError):
                    await connection.complete(test, model)
            except Denied as denied:
                raise UsageError(
                    f"{refusal_of(denied, url)} Its models: {some_of(models)}."
                ) from None
            notify(f"The server answers to the name {model}, but lists only: {some_of(models)}.")

    _ask(url, check)


def dimensions_of(url: str, model: str) -> int:
    """Return the length of a model's vectors."""
    try:
        completion = _ask(
            url, lambda connection: connection.complete(test_request(embeds=True), model)
        )
    except ValueError as error:
        raise UsageError(f"{url} gives no embedding. {error}") from None
    return len(completion.choices[0].embedding) // 4


def _ask(url: str, question: Callable[[Connection], Awaitable[Value]]) -> Value:
    connection = Connection(url, key_for(url))

    async def ask() -> Value:
        try:
            return await question(connection)
        finally:
            await connection.close()

    try:
        return in_loop(ask())
    except Denied as denied:
        raise refusal_of(denied, url) from None
    except Fault as fault:  # A fault of the network is waited for.
        raise StorageError(f"{url} does not answer: {fault}") from ConnectionError()
