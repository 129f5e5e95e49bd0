"""A light HTTP client that times replies, and the requests that it sends."""

import asyncio
import re
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import pairwise

import aiohttp
import orjson

from admission.errors import Reason
from admission.request import Route

CHAT = Route.CHAT.value
NAME = "bench"
NAMED = ["--served-model-name", NAME]
_ERROR_EVENT = re.compile(rb'"error": ?\{"message".*?"code": ?(?:"(\w+)")?')
PEERS = ["stock", "stock-llguidance", "grammargate"]


def chat(fields=None, tokens=32, stream=True, **more):
    messages = [{"role": "user", "content": "Describe a lamp."}]
    return {"model": NAME, "messages": messages, "max_tokens": tokens, "stream": stream, **(fields or {}), **more}


def under(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}}


def report_schema(salt):
    """An ordinary schema whose replies are longer than 32 tokens, so that every server decodes as many."""
    properties = {
        f"{name}_{salt}": {"type": "string"} for name in ["title", "summary", "cause", "fix", "owner", "risk"]
    }
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


@dataclass
class Timed:
    start: float
    status: int = 0  # 0 if the connection failed, and an error event's status if one ended the stream
    path: str = ""  # how grammargate ran the grammar
    arrivals: list[float] = field(default_factory=list)

    @property
    def first_ms(self):
        return 1e3 * (self.arrivals[0] - self.start)

    @property
    def whole_ms(self):
        return 1e3 * (self.arrivals[-1] - self.start)

    @property
    def gaps_ms(self):
        return [1e3 * (later - earlier) for earlier, later in pairwise(self.arrivals)]


@asynccontextmanager
async def client(server, key="none"):
    """Yields a function that sends a body and times its reply."""
    headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
    options = {"connector": aiohttp.TCPConnector(limit=0), "timeout": aiohttp.ClientTimeout(total=120)}
    async with aiohttp.ClientSession(server.url, headers=headers, **options) as session:

        async def ask(body, route=CHAT):
            data = body if isinstance(body, bytes) else orjson.dumps(body)
            timed = Timed(time.perf_counter())
            try:
                async with session.post(route, data=data) as reply:
                    status = reply.status
                    async for chunk in reply.content.iter_any():
                        timed.arrivals.append(time.perf_counter())
                        if status == 200 and (event := _ERROR_EVENT.search(chunk)):
                            status = Reason(event[1].decode()).status if event[1] else 500
                    path = re.search('desc="(.*?)"', ",".join(reply.headers.getall("server-timing", ())))
                    timed.status, timed.path = status, path[1] if path else ""
            except (aiohttp.ClientError, TimeoutError):
                pass
            return timed

        yield ask


@asynccontextmanager
async def callers(count, call):
    """While the block runs, `count` callers each repeat `call`. Yields the list that takes its results."""
    results = []

    async def repeat(number):
        await asyncio.sleep(0.3 * number / count)  # so that they do not move in step
        while True:
            results.append(await call())
            if results[-1].status == 0:
                await asyncio.sleep(0.1)

    tasks = [asyncio.create_task(repeat(number)) for number in range(count)]
    try:
        yield results
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def rate(results, start, end):
    """Served requests a second. One that straddles an end of the window counts for the part inside it."""
    spans = ((each.start, each.arrivals[-1]) for each in results if each.status == 200)
    return sum(max(min(last, end) - max(first, start), 0) / (last - first) for first, last in spans) / (end - start)
