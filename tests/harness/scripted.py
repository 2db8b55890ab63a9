"""An OpenAI-compatible server on loopback, whose replies a test scripts."""

import asyncio
import inspect
import time
from collections import Counter
from threading import Thread

from aiohttp import web

from harness.processes import free_port

KEY = "sk-test-0123456789abcdef"


def prompt_of(body):
    return (
        body["messages"][-1]["content"]
        if "messages" in body
        else body.get("prompt", body.get("input"))
    )


def completion(text, finish_reason="stop", *, usage=(10, 5), logprobs=None, **message):
    message = {"role": "assistant", "content": text, **message}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason, "logprobs": logprobs}
    tokens = {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    return web.json_response({"model": "m", "choices": [choice], "usage": tokens})


def error(status, message, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return web.json_response({"error": {"message": message}}, status=status, headers=headers)


def shout(prompt, tries, request):
    return completion(prompt.upper())


class ScriptedServer:
    """`script` gets the prompt, how often that has come, and the request. It may be async."""

    def __init__(self, key=KEY):
        self._port, self._key, self._runner = free_port(), key, None
        self.url = f"http://127.0.0.1:{self._port}/v1"
        self._loop = asyncio.new_event_loop()
        Thread(target=self._loop.run_forever, daemon=True).start()
        self.reset()

    def reset(self, script=shout, models=("m",), owner="someone"):
        self.script, self.models, self.owner = script, models, owner
        self.bodies, self.times, self.tries, self.keys = [], [], Counter(), set()
        self.in_flight = self.most_in_flight = 0

    def start(self):
        self._run(self._start())

    def stop(self):
        runner, self._runner = self._runner, None
        if runner:
            self._run(runner.cleanup())

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self):
        app = web.Application(middlewares=[self._check_key])
        app.router.add_get("/v1/models", self._list)
        app.router.add_post("/v1/chat/completions", self._complete)
        app.router.add_post("/v1/completions", self._complete)
        app.router.add_post("/v1/embeddings", self._complete)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=2048).start()

    @web.middleware
    async def _check_key(self, request, handler):
        self.keys.add(given := request.headers.get("Authorization", "").removeprefix("Bearer "))
        if self._key and given != self._key:
            return error(401, f"Incorrect API key: {given}")
        return await handler(request)

    async def _list(self, request):
        return web.json_response({"data": [{"id": m, "owned_by": self.owner} for m in self.models]})

    async def _complete(self, request):
        self.bodies.append(body := await request.json())
        self.times.append(time.monotonic())
        if body["model"] not in self.models:
            return error(404, f"The model `{body['model']}` does not exist.")
        prompt = str(prompt_of(body))
        self.tries[prompt] += 1
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            reply = self.script(prompt, self.tries[prompt], request)
            return await reply if inspect.iscoroutine(reply) else reply
        finally:
            self.in_flight = max(self.in_flight - 1, 0)
