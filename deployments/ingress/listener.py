"""The embedded mode's HTTP server, inside the ingress replica.

On one machine Serve's proxy has nothing to balance, and it would copy every streamed chunk once more.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from starlette.types import ASGIApp


class Listener(uvicorn.Server):
    def __init__(self, app: ASGIApp, settings: dict[str, Any]) -> None:
        super().__init__(uvicorn.Config(app, lifespan="off", ws="none", log_config=None, access_log=False, **settings))

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are Ray's

    async def start(self) -> None:
        self._task = asyncio.create_task(self.serve())
        while not self.started:
            await asyncio.wait([self._task], timeout=0.01)
            if self._task.done():
                self._task.result()

    async def stop(self) -> None:
        """Waits for open requests."""
        self.should_exit = True
        await self._task
