"""A server of so many slots whose replies take a random time: PORT SLOTS SHORTEST LONGEST.

It speaks as little HTTP as it can, so that it is never what limits a client. Other requests wait
for a slot. GET /figures tells how it was used, and starts anew.
"""

import asyncio
import json
import random
import re
import sys
import time
from collections import deque
from typing import Any

_MESSAGE = {"role": "assistant", "content": "The quick brown fox jumps over the lazy dog. " * 4}
_COMPLETION = {
    "id": "chatcmpl-0",
    "object": "chat.completion",
    "created": 0,
    "model": "m",
    "choices": [{"index": 0, "message": _MESSAGE, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 50, "completion_tokens": 40, "total_tokens": 90},
}
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
_LENGTH = re.compile(rb"(?i)content-length: *(\d+)")


def _response(value: Any) -> bytes:
    body = json.dumps(value).encode()
    return _HEAD % len(body) + body


class Slots:
    #: When the first request came.
    _first: float

    def __init__(self, count: int, shortest: float, longest: float) -> None:
        self._count, self._seconds, self._reply = count, (shortest, longest), _response(_COMPLETION)
        self._busy, self._waiting = 0, deque[Connection]()
        self._start_anew()

    def take(self, client: "Connection") -> None:
        self._first = self._first or time.monotonic()
        self._requests += 1
        if not self._seconds[1]:
            self._answer(client)
        elif self._busy < self._count:
            self._busy += 1
            self._work_on(client)
        else:
            self._waiting.append(client)

    def figures(self) -> dict[str, float]:
        """Return the figures from the first request to the last reply."""
        seconds = self._last - self._first
        figures = {"requests": self._requests, "seconds": seconds}
        figures |= {"full": self._worked / (seconds or 1) / self._count}
        figures |= {"in_flight": self._busy + len(self._waiting)}
        self._start_anew()
        return figures

    def _start_anew(self) -> None:
        self._random, self._requests = random.Random(0), 0
        self._first = self._last = self._worked = 0.0

    def _work_on(self, client: "Connection") -> None:
        seconds = self._random.uniform(*self._seconds)
        asyncio.get_running_loop().call_later(seconds, self._finish, client, seconds)

    def _finish(self, client: "Connection", seconds: float) -> None:
        self._worked += seconds
        self._answer(client)
        while self._waiting:
            if not (following := self._waiting.popleft()).has_left:
                self._work_on(following)
                return
        self._busy -= 1

    def _answer(self, client: "Connection") -> None:
        self._last = time.monotonic()
        client.send(self._reply)


class Connection(asyncio.Protocol):
    def __init__(self, slots: Slots) -> None:
        self._slots, self._received, self._closes = slots, b"", False

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    @property
    def has_left(self) -> bool:
        return bool(self._transport.is_closing())

    def send(self, response: bytes) -> None:
        if not self.has_left:
            self._transport.write(response)
        if self._closes:
            self._transport.close()

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, is_whole, body = self._received.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if not is_whole or (length and len(body) < int(length[1])):
            return
        self._received, self._closes = b"", b"connection: close" in head.lower()
        if head.startswith(b"POST"):
            self._slots.take(self)
        elif head.startswith(b"GET /figures"):
            self.send(_response(self._slots.figures()))
        else:
            self.send(_response({"data": [{"id": "m"}]}))


async def main(port: str, count: str, shortest: str, longest: str) -> None:
    slots, loop = Slots(int(count), float(shortest), float(longest)), asyncio.get_running_loop()
    server = await loop.create_server(
        lambda: Connection(slots), "127.0.0.1", int(port), backlog=4096
    )
    print("Ready.", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
