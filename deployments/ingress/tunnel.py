"""Runs the HTTP requests that Serve's proxies send over links."""

import asyncio
from collections.abc import Callable

from starlette.types import ASGIApp, Message

from admission.limits import KIB
from compile_tier import metrics
from compile_tier.tasks import Background
from deployments import calls
from deployments.link.server import Server

_DISCONNECT = {"type": "http.disconnect"}
_WINDOW_BYTES = 128 * KIB
_MESSAGE_BYTES = 512  # what one takes in the proxy besides its body


class _Stream:
    """One request's two directions. Each waits for its reader, so a slow caller holds its tenant's slot."""

    def __init__(self, emit: Callable[[calls.Asgi], None]) -> None:
        self.inbox: asyncio.Queue[calls.Asgi] = asyncio.Queue()
        self.read = asyncio.Event()
        self._emit, self._unread_bytes, self._ended = emit, 0, False

    async def receive(self) -> Message:
        message = await self.inbox.get()
        self.inbox.task_done()
        if message is _DISCONNECT:
            self.inbox.put_nowait(message)
        return message

    async def send(self, message: Message) -> None:
        if self._ended:
            return
        self._emit(dict(message))
        self._unread_bytes += _MESSAGE_BYTES + len(message.get("body", b""))
        if self._unread_bytes > _WINDOW_BYTES and message.get("more_body"):
            self._unread_bytes = 0
            self.read.clear()
            self._emit({})
            await self.read.wait()

    def end(self) -> None:
        self._ended = True
        self.inbox.put_nowait(_DISCONNECT)
        self.read.set()


class Tunnel:
    def __init__(self, app: ASGIApp, server: Server, tasks: Background) -> None:
        self.open: dict[str, _Stream] = {}
        self._app, self._tasks = app, tasks
        server.stream(calls.HTTP, self._run)
        server.answer(calls.HTTP_BODY, self._feed)
        server.answer(calls.HTTP_READ, self._resume)

    async def _run(self, request: tuple[str, calls.Asgi], emit: Callable[[calls.Asgi], None]) -> None:
        """As under any server, the application is told that its caller has left, and is not cancelled."""
        name, scope = request
        stream = self.open[name] = _Stream(emit)
        metrics.LINKED_REQUESTS.inc()

        async def call() -> None:
            await self._app(scope | {"asgi": {"version": "3.0"}}, stream.receive, stream.send)

        try:
            await asyncio.shield(self._tasks.spawn(call()))
        finally:
            self.open.pop(name).end()

    async def _feed(self, part: tuple[str, calls.Asgi]) -> None:
        """Answers once the part has been read, so that a body which nobody reads is not sent."""
        name, message = part
        if stream := self.open.get(name):
            stream.inbox.put_nowait(message)
            await stream.inbox.join()

    async def _resume(self, name: str) -> None:
        if stream := self.open.get(name):
            stream.read.set()
