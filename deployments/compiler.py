"""The compile actor: a planner and its killable workers, on a CPU node."""

import asyncio
import time

from compile_tier import metrics
from compile_tier.planner import Planner
from compile_tier.vocabulary import Vocabulary
from deployments import calls
from deployments.link.member import Member

_CATCH_UP_S = 60.0


class CompileActor:
    async def __init__(self) -> None:  # type: ignore[misc]
        self._planner = Planner()
        metrics.LOAD.set_function(self._planner.load)
        self._member = Member(calls.COMPILE)
        server = self._member.server
        server.answer(calls.LEARN, self._learn)
        server.answer(calls.PLAN, self._planner.plan)
        server.answer(calls.EXAMINE, self._planner.examine)
        server.answer(calls.SUSPEND, self._suspend)
        await self._member.join()
        await self._catch_up()

    async def record_autoscaling_stats(self) -> dict[str, float]:
        return {"load": self._planner.load()}

    async def __del__(self) -> None:
        await self._member.leave()
        self._planner.pool.close()

    async def _catch_up(self) -> None:
        """Until this one knows what the others know, Serve must not count it as fit to replace one of them."""
        others, end = self._member.peers(calls.COMPILE), time.monotonic() + _CATCH_UP_S
        await asyncio.sleep(1)  # in which they are found
        known = self._planner.vocabularies
        while time.monotonic() < end and any(peer.advert.vocabularies - known for peer in others.live):
            await asyncio.sleep(0.1)

    async def _learn(self, vocabulary: Vocabulary) -> None:
        await self._planner.learn(vocabulary)
        self._member.advertise(vocabularies=frozenset(self._planner.vocabularies))

    async def _suspend(self, suspension: tuple[str, float]) -> None:
        self._planner.pool.shares.suspend(*suspension)
