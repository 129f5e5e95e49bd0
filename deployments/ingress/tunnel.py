"""Runs the HTTP requests that Serve's proxies send over links."""

import asyncio
from collections.abc import Callable

from starlette.types import ASGIApp, Message

from compile_tier.tasks import Background
from deployments import calls
from deployments.link.server import Server

_DISCONNECT = {"type": "http.disconnect"}


class Tunnel:
    def __init__(self, app: ASGIApp, server: Server, tasks: Background) -> None:
        self.open: dict[str, asyncio.Queue[calls.Asgi]] = {}  # by request: what its caller has sent
        self._app, self._tasks = app, tasks
        server.stream(calls.HTTP, self._run)
        server.answer(calls.HTTP_BODY, self._feed)

    async def _run(self, request: tuple[str, calls.Asgi], emit: Callable[[calls.Asgi], None]) -> None:
        """As under any server, the application is told that its caller has left, and is not cancelled."""
        name, scope = request
        inbox = self.open[name] = asyncio.Queue()

        async def receive() -> Message:
            message = await inbox.get()
            inbox.task_done()
            if message is _DISCONNECT:
                inbox.put_nowait(message)
            return message

        async def send(message: Message) -> None:
            emit(dict(message))

        async def call() -> None:
            await self._app(scope | {"asgi": {"version": "3.0"}}, receive, send)

        try:
            await asyncio.shield(self._tasks.spawn(call()))
        finally:
            self.open.pop(name).put_nowait(_DISCONNECT)

    async def _feed(self, part: tuple[str, calls.Asgi]) -> None:
        """Answers once the part has been read, so that a body which nobody reads is not sent."""
        name, message = part
        if inbox := self.open.get(name):
            inbox.put_nowait(message)
            await inbox.join()
