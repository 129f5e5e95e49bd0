"""The replicas of one tier, as a caller sees them."""

import asyncio
import hashlib
import logging
import random
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec import Raw

from admission.errors import Reason, Refusal
from compile_tier.tasks import Background
from deployments.calls import Advert
from deployments.link.client import Client, LinkLost
from deployments.link.directory import Directory
from deployments.link.wire import PULSE_S, Method, Reply, Request

_POLL_S = 0.5
_CONNECT_S = 3.0
_MISSED_PULSES = 3
_PATIENCE_S = 1.0  # for a tier that has no usable replica, which covers the moment in which one is found

logger = logging.getLogger(__name__)


class Peer:
    advert: Advert

    def __init__(self, name: str, on_change: Callable[[], None]) -> None:
        self.name = name
        self.up = False
        self.silent = False
        self.lost = asyncio.Event()
        self.link = Client(self._on_advert, self._on_lost)
        self._on_change = on_change

    async def listen_until_lost(self) -> None:
        """A frozen process keeps its connection, since its kernel answers for it."""
        quiet = 0
        while not self.lost.is_set():
            self.link.heard = False
            with suppress(TimeoutError):
                await asyncio.wait_for(self.lost.wait(), PULSE_S)
            quiet = 0 if self.link.heard else quiet + 1
            if self.silent != (quiet >= _MISSED_PULSES):
                self.silent = not self.silent
                self._on_change()

    def _on_advert(self, raw: Raw) -> None:
        self.advert, self.up = msgspec.msgpack.decode(raw, type=Advert), True
        self._on_change()

    def _on_lost(self) -> None:
        self.up = False
        self.lost.set()
        self._on_change()


class Peers:
    def __init__(
        self, directory: Directory, role: str, tasks: Background, on_change: Callable[[], None] = lambda: None
    ) -> None:
        self.live: list[Peer] = []  # connected, not draining, and not silent unless all are
        self._directory, self._role, self._tasks, self._on_change = directory, role, tasks, on_change
        self._known: dict[str, Peer] = {}
        tasks.spawn(self._watch())

    async def call(
        self, method: Method[Request, Reply], request: Request, choose: Callable[[list[Peer]], Peer | None]
    ) -> Reply:
        """Calls the chosen replica, and another if that one is lost meanwhile."""
        for _ in range(2):
            try:
                return await (await self.choose(choose)).link.call(method, request)
            except LinkLost:
                continue
        raise LinkLost

    async def choose(self, choose: Callable[[list[Peer]], Peer | None]) -> Peer:
        for _ in range(10):
            if peer := choose(self.live):
                return peer
            await asyncio.sleep(_PATIENCE_S / 10)
        raise Refusal(Reason.UNAVAILABLE, f"No {self._role} replica is ready. Retry shortly.", retry_after_s=2)

    async def _watch(self) -> None:
        while True:
            try:
                for name in await self._directory.replicas(self._role):
                    if name not in self._known:
                        self._known[name] = Peer(name, self._refresh)
                        self._tasks.spawn(self._follow(self._known[name]))
            except Exception as error:
                logger.warning("Cannot list the %s replicas: %s", self._role, error)
            await asyncio.sleep(_POLL_S)

    async def _follow(self, peer: Peer) -> None:
        try:
            if address := await self._directory.address(self._role, peer.name):
                async with asyncio.timeout(_CONNECT_S):
                    await peer.link.connect(address)
                try:
                    await peer.listen_until_lost()
                finally:
                    peer.link.close()
        except OSError:
            await self._directory.remove(self._role, peer.name)  # if it lives, it posts itself again
        finally:
            del self._known[peer.name]

    def _refresh(self) -> None:
        linked = [peer for peer in self._known.values() if peer.up and not peer.advert.draining]
        self.live = [peer for peer in linked if not peer.silent] or linked
        self._on_change()


def owner_of(key: str) -> Callable[[list[Peer]], Peer | None]:
    """Rendezvous hashing on rank: losing a replica moves only its keys, and its successor gets them back."""

    def score(peer: Peer) -> tuple[bytes, str]:
        return hashlib.sha256(f"{peer.advert.rank}/{key}".encode()).digest(), peer.name

    return lambda peers: max(peers, key=score, default=None)


def least_busy(peers: list[Peer]) -> Peer | None:
    return min(random.sample(peers, len(peers)), key=lambda peer: peer.link.open_calls, default=None)


def least_busy_with(wanted: Callable[[Advert], bool]) -> Callable[[list[Peer]], Peer | None]:
    return lambda peers: least_busy([peer for peer in peers if wanted(peer.advert)])
