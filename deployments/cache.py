"""The cache actor: one shard, with its even part of the global cap."""

from typing import Any

from ray import serve

from admission.config import validated
from compile_tier.plan import Sealed
from compile_tier.planner import Order
from compile_tier.shard import Shard, Verdict
from deployments import calls
from deployments.link.member import Member
from deployments.link.peers import least_busy_with
from deployments.settings import CacheSize


class CacheActor:
    async def __init__(self) -> None:  # type: ignore[misc]
        self._global_bytes = 0
        self._shard = Shard(0, self._plan)
        self._member = Member(calls.CACHE)
        self._compilers = self._member.peers(calls.COMPILE)
        self._shards = self._member.peers(calls.CACHE, self._resize)
        self._member.server.answer(calls.RESOLVE, self._shard.resolve)
        self._member.server.answer(calls.CONDEMN, self._condemn)
        await self._member.join()

    async def reconfigure(self, config: dict[str, Any]) -> None:
        self._global_bytes = validated(CacheSize, config).max_bytes
        self._resize()

    async def __del__(self) -> None:
        self._global_bytes = 0  # the others take over its part as soon as they see it drain
        self._resize()
        await self._member.leave()

    def _resize(self) -> None:
        shards = max(serve.get_replica_context().world_size, len(self._shards.live), 1)
        self._shard.cache.resize(self._global_bytes // shards)

    async def _plan(self, order: Order) -> Sealed:
        choose = least_busy_with(lambda advert: order.spec.vocabulary in advert.vocabularies)
        return await self._compilers.call(calls.PLAN, order, choose)

    async def _condemn(self, verdict: Verdict) -> None:
        self._shard.condemn(verdict)
