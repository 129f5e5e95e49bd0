"""The cache and the compile pool, as a model replica uses them."""

import asyncio
import contextlib

from admission.errors import Refusal
from compile_tier.plan import Sealed
from compile_tier.planner import Examination, Order
from compile_tier.shard import Verdict
from compile_tier.vocabulary import Vocabulary
from deployments import calls
from deployments.link.member import Member
from deployments.link.peers import Peer, least_busy_with, owner_of

_FIRST_LESSON_S = 30.0


class TierClient:
    def __init__(self, member: Member, vocabulary: Vocabulary) -> None:
        self.digest = vocabulary.digest()
        self._member, self._vocabulary = member, vocabulary
        self._teaching: set[str] = set()
        self._taught = asyncio.Event()
        self._shards = member.peers(calls.CACHE)
        self._compilers = member.peers(calls.COMPILE, self._teach_newcomers)

    async def wait_until_ready(self) -> None:
        """So that a replica's first request can compile. With the pool down it starts all the same."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._taught.wait(), _FIRST_LESSON_S)

    async def resolve(self, order: Order) -> Sealed:
        return await self._shards.call(calls.RESOLVE, order, owner_of(order.spec.key()))

    async def examine(self, asked: Examination) -> list[bool]:
        choose = least_busy_with(lambda advert: self.digest in advert.vocabularies)
        return await self._compilers.call(calls.EXAMINE, asked, choose)

    async def condemn(self, verdict: Verdict, suspend_s: float) -> None:
        """Tells the grammar's shard, and suspends the tenant at every compile actor."""
        suspensions = [peer.link.call(calls.SUSPEND, (verdict.tenant, suspend_s)) for peer in self._compilers.live]
        told = self._shards.call(calls.CONDEMN, verdict, owner_of(verdict.key))
        await asyncio.gather(told, *suspensions, return_exceptions=True)

    def _teach_newcomers(self) -> None:
        for peer in self._compilers.live:
            if self.digest in peer.advert.vocabularies:
                self._taught.set()
            elif peer.name not in self._teaching:
                self._teaching.add(peer.name)
                self._member.tasks.spawn(self._teach(peer))

    async def _teach(self, peer: Peer) -> None:
        with contextlib.suppress(Refusal):
            await peer.link.call(calls.LEARN, self._vocabulary)
        self._teaching.discard(peer.name)
