"""A Serve replica's presence on the links: its server, its posting, and its view of other tiers."""

import asyncio
import logging
import sys
from collections.abc import Callable
from typing import Any

import ray
from msgspec.structs import replace
from prometheus_client import generate_latest
from ray import serve

from compile_tier.tasks import Background
from deployments import calls
from deployments.link.directory import Directory
from deployments.link.peers import Peers
from deployments.link.server import Server
from deployments.link.wire import Address

_REPOST_S = 2.0

logger = logging.getLogger(__name__)


class Member:
    def __init__(self, role: str) -> None:
        context = serve.get_replica_context()
        self.name: str = context.replica_id.unique_id
        self.advert = calls.Advert(context.deployment, context.rank.rank, ray.get_runtime_context().get_node_id())
        self.tasks = Background()
        self.server = Server(self.advert)
        self.server.answer(calls.METRICS, _own_metrics)
        self._role, self._directory = role, Directory(context.app_name)
        self._posting: asyncio.Task[None] | None = None
        _log_to_stderr()

    def peers(self, role: str, on_change: Callable[[], None] = lambda: None) -> Peers:
        return Peers(self._directory, role, self.tasks, on_change)

    def advertise(self, **changes: Any) -> None:
        if (advert := replace(self.advert, **changes)) != self.advert:
            self.advert = advert
            self.server.advertise(advert)

    async def join(self) -> None:
        address = await self.server.listen(ray.util.get_node_ip_address())
        await self._directory.post(self._role, self.name, address)
        self._posting = self.tasks.spawn(self._repost(address))

    async def leave(self, busy: Callable[[], object] | None = None) -> None:
        """Takes no new calls, and waits while it is `busy`, or else has any. Serve's shutdown timeout bounds that."""
        if self._posting:
            self._posting.cancel()
            self.advertise(draining=True)
            await self._directory.remove(self._role, self.name)
            await asyncio.sleep(1)  # for calls that were sent before the advert arrived
            while busy() if busy else self.server.open_calls:
                await asyncio.sleep(0.1)
            self.server.close()
        self.tasks.cancel()

    async def _repost(self, address: Address) -> None:
        while True:
            await asyncio.sleep(_REPOST_S)
            self.advertise(rank=serve.get_replica_context().rank.rank)
            try:
                await self._directory.post(self._role, self.name, address)
            except Exception as error:
                logger.warning("Cannot post this replica's address: %s", error)


async def _own_metrics(_: None) -> list[bytes]:
    return [generate_latest()]


def _log_to_stderr() -> None:
    """Where Ray collects it. Loggers of other packages keep their own handlers."""
    handler = logging.StreamHandler(sys.__stderr__)
    handler.setFormatter(logging.Formatter("%(levelname)s %(asctime)s %(message)s"))
    root = logging.getLogger("deployments")
    root.handlers, root.propagate = [handler], False
    root.setLevel(logging.INFO)
