"""Lets a burst of requests into vLLM's routes a few at a time.

Started together, they pass each step of its preprocessing together, so the first reaches the engine no sooner than
the last, and open streams wait for them all.
"""

import asyncio
from collections import deque

_PART = 16  # of those that wait, one in this many starts in a turn of the event loop, so no queue lasts


class Turnstile:
    def __init__(self) -> None:
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def wait(self) -> None:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._turn)
        self._waiting.append(ticket := loop.create_future())
        await ticket

    def _turn(self) -> None:
        for _ in range(-(-len(self._waiting) // _PART)):
            if not (ticket := self._waiting.popleft()).done():
                ticket.set_result(None)
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._turn)
