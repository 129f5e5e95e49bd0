"""The calling end of a link."""

import asyncio
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic

from msgspec import Raw

from admission.errors import Reason, Refusal
from admission.limits import MIB
from deployments.link.wire import Address, Frame, Method, Reply, Request, Wire, read_refusal

_MAX_UNREAD_BYTES = 16 * MIB


class LinkLost(Refusal):
    def __init__(self) -> None:
        super().__init__(Reason.UNAVAILABLE, "The replica that had the request is gone. Retry it.")


class Call(Generic[Reply]):
    def __init__(self, read_reply: Callable[[Raw], Reply]) -> None:
        self.result: Raw | Refusal | None = None
        self._read_reply = read_reply
        self._items: list[Reply] = []
        self._unread_bytes = 0
        self._waiter: asyncio.Future[None] | None = None

    async def ready(self) -> list[Reply]:
        """Every item that has arrived, waiting for one if need be. Empty at the end; raises the refusal."""
        if not self._items and self.result is None:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        items, self._items, self._unread_bytes = self._items, [], 0
        if not items and isinstance(self.result, Refusal):
            raise self.result
        return items

    def add(self, raw: Raw) -> bool:
        """False if the reader has fallen too far behind."""
        keeping_up = self._unread_bytes < _MAX_UNREAD_BYTES
        self._items.append(self._read_reply(raw))
        self._unread_bytes += len(raw)
        self._wake()
        return keeping_up

    def end(self, result: Raw | Refusal) -> None:
        if self.result is None:
            self.result = result
        self._wake()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)


class Client:
    def __init__(self, on_advert: Callable[[Raw], None], on_lost: Callable[[], None]) -> None:
        self.heard = False  # set by every frame
        self._on_advert, self._on_lost = on_advert, on_lost
        self._calls: dict[int, Call[Any]] = {}
        self._ids = itertools.count(1)
        self._wire = Wire(self._on_frame, self._lose)

    async def connect(self, address: Address) -> None:
        await asyncio.get_running_loop().create_connection(lambda: self._wire, address.host, address.port)
        self._wire.send(0, Frame.HELLO, address.secret)

    @property
    def open_calls(self) -> int:
        return len(self._calls)

    @contextmanager
    def open(self, method: Method[Request, Reply], request: Request) -> Iterator[Call[Reply]]:
        """Leaving the block cancels the call, if it has not ended."""
        if self._wire.closed:
            raise LinkLost
        number = next(self._ids)
        call = self._calls[number] = Call(method.read_reply)
        self._wire.send(number, Frame.OPEN, (method.name, request))
        try:
            yield call
        finally:
            self._cancel(number)

    async def call(self, method: Method[Request, Reply], request: Request) -> Reply:
        with self.open(method, request) as call:
            await call.ready()
            assert isinstance(call.result, Raw)
            return method.read_reply(call.result)

    def close(self) -> None:
        self._wire.close()

    def _cancel(self, number: int) -> None:
        if self._calls.pop(number, None):
            self._wire.send(number, Frame.CANCEL)

    def _on_frame(self, number: int, frame: int, raw: Raw) -> None:
        self.heard = True
        if call := self._calls.get(number):
            if frame != Frame.ITEM:
                del self._calls[number]
                call.end(raw if frame == Frame.END else read_refusal(raw))
            elif not call.add(raw):
                self._cancel(number)
                call.end(Refusal(Reason.OVERLOADED, "The reply was dropped because it was not being read."))
        elif frame == Frame.ADVERT:
            self._on_advert(raw)

    def _lose(self) -> None:
        self._on_lost()
        while self._calls:
            self._calls.popitem()[1].end(LinkLost())
