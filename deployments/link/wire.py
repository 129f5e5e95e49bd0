"""Frames on a connection, and the typed methods that they carry."""

import asyncio
import socket
import struct
from collections.abc import Callable
from enum import IntEnum
from typing import Any, Generic, TypeVar, cast

import msgspec
from msgspec import Raw, Struct

from admission.errors import Reason, Refusal

Request = TypeVar("Request")
Reply = TypeVar("Reply")

PULSE_S = 2.0

_LENGTH = struct.Struct("!I")
_FRAMES = msgspec.msgpack.Decoder(list[tuple[int, int, Raw]])
_REFUSAL = msgspec.msgpack.Decoder(tuple[Reason, str, str | None, int | None])
_SILENCE_S = 8  # after which the kernel gives up on a peer whose node is gone or cut off


class Frame(IntEnum):
    HELLO = 0  # the secret, from the client
    ADVERT = 1  # the server's description of itself, first and whenever it changes
    OPEN = 2
    CANCEL = 3
    ITEM = 4
    END = 5
    REFUSED = 6
    PULSE = 7  # from the server: its event loop still runs


class Address(Struct, frozen=True):
    host: str
    port: int
    secret: str  # it reaches callers through Ray's own store, so Ray's token guards this port too


class Method(Generic[Request, Reply]):
    def __init__(self, name: str, request: Any, reply: Any) -> None:
        self.name = name
        self.read_request: Callable[[Raw], Request] = msgspec.msgpack.Decoder(request).decode
        self.read_reply: Callable[[Raw], Reply] = msgspec.msgpack.Decoder(reply).decode


def write_refusal(refusal: Refusal) -> object:
    return (
        refusal.reason,
        refusal.message.encode(errors="replace").decode(),
        refusal.param,
        refusal.retry_after_s,
    )


def read_refusal(raw: Raw) -> Refusal:
    return Refusal(*_REFUSAL.decode(raw))


class Wire(asyncio.Protocol):
    """Sends, in one write, all the frames of one turn of the event loop."""

    def __init__(self, on_frame: Callable[[int, int, Raw], None], on_lost: Callable[[], None]) -> None:
        self.max_bytes = 1 << 32
        self.closed = False
        self._on_frame, self._on_lost = on_frame, on_lost
        self._outbox: list[tuple[int, int, object]] = []
        self._inbox = bytearray()
        self._loop = asyncio.get_running_loop()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        sock = transport.get_extra_info("socket")
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 2)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * _SILENCE_S)

    def send(self, call: int, frame: Frame, value: object = None) -> None:
        if not self._outbox:
            self._loop.call_soon(self._flush)
        self._outbox.append((call, frame, value))

    def close(self) -> None:
        self._flush()
        self.closed = True
        self._transport.close()

    def data_received(self, data: bytes) -> None:
        inbox = self._inbox
        inbox += data
        while len(inbox) >= _LENGTH.size and not self.closed:
            end = _LENGTH.size + _LENGTH.unpack_from(inbox)[0]
            if end > self.max_bytes:
                self.close()
            elif len(inbox) < end:
                return
            else:
                batch = inbox[_LENGTH.size : end]
                del inbox[:end]
                for call, frame, raw in _FRAMES.decode(batch):
                    self._on_frame(call, frame, raw)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed = True
        self._on_lost()

    def _flush(self) -> None:
        frames, self._outbox = self._outbox, []
        if frames and not self.closed:
            batch = msgspec.msgpack.encode(frames)
            self._transport.write(_LENGTH.pack(len(batch)) + batch)
