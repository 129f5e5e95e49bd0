"""The answering end of a link."""

import asyncio
import hmac
import logging
import secrets
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw

from admission.errors import Refusal, internal_error
from deployments.link.wire import PULSE_S, Address, Frame, Method, Reply, Request, Wire, write_refusal

_OPEN = msgspec.msgpack.Decoder(tuple[str, Raw])
_HELLO_BYTES = 256

logger = logging.getLogger(__name__)


class Server:
    """A call's task is cancelled when its caller leaves, or the connection is lost."""

    def __init__(self, advert: object) -> None:
        self._advert = advert
        self._secret = secrets.token_hex(16)
        self._handlers: dict[str, Callable[[Raw, Callable[[Any], None]], Awaitable[Any]]] = {}
        self._clients: dict[Wire, dict[int, asyncio.Task[None]]] = {}

    def answer(self, method: Method[Request, Reply], handler: Callable[[Request], Awaitable[Reply]]) -> None:
        self._handlers[method.name] = lambda raw, _: handler(method.read_request(raw))

    def stream(
        self,
        method: Method[Request, Reply],
        handler: Callable[[Request, Callable[[Reply], None]], Awaitable[None]],
    ) -> None:
        self._handlers[method.name] = lambda raw, emit: handler(method.read_request(raw), emit)

    async def listen(self, host: str) -> Address:
        self._listener = await asyncio.get_running_loop().create_server(self._accept, host, 0)
        self._pulse()
        return Address(host, self._listener.sockets[0].getsockname()[1], self._secret)

    def advertise(self, advert: object) -> None:
        self._advert = advert
        for wire in self._clients:
            wire.send(0, Frame.ADVERT, advert)

    @property
    def open_calls(self) -> int:
        return sum(map(len, self._clients.values()))

    def close(self) -> None:
        self._listener.close()
        self._next_pulse.cancel()
        for wire in list(self._clients):
            wire.close()

    def _pulse(self) -> None:
        for wire in self._clients:
            wire.send(0, Frame.PULSE)
        self._next_pulse = asyncio.get_running_loop().call_later(PULSE_S, self._pulse)

    def _accept(self) -> Wire:
        wire: Wire = Wire(lambda *frame: self._on_frame(wire, *frame), lambda: self._on_lost(wire))
        wire.max_bytes = _HELLO_BYTES
        return wire

    def _on_frame(self, wire: Wire, call: int, frame: int, raw: Raw) -> None:
        calls = self._clients.get(wire)
        if calls is None:
            if not wire.closed and hmac.compare_digest(bytes(raw), msgspec.msgpack.encode(self._secret)):
                self._clients[wire], wire.max_bytes = {}, 1 << 32
                wire.send(0, Frame.ADVERT, self._advert)
            else:
                wire.close()
        elif frame == Frame.OPEN:
            calls[call] = asyncio.create_task(self._run(wire, call, *_OPEN.decode(raw)))
            calls[call].add_done_callback(lambda _: calls.pop(call))
        elif frame == Frame.CANCEL and call in calls:
            calls[call].cancel()

    def _on_lost(self, wire: Wire) -> None:
        for task in self._clients.pop(wire, {}).values():
            task.cancel()

    async def _run(self, wire: Wire, call: int, name: str, raw: Raw) -> None:
        try:
            wire.send(call, Frame.END, await self._handlers[name](raw, partial(wire.send, call, Frame.ITEM)))
        except Refusal as refusal:
            wire.send(call, Frame.REFUSED, write_refusal(refusal))
        except Exception:
            logger.exception("%s failed", name)
            wire.send(call, Frame.REFUSED, write_refusal(internal_error()))
