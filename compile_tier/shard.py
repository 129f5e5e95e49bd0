"""One shard of the cluster's cache: the only place where its keys are sent to be compiled."""

import time
from collections.abc import Awaitable, Callable

from msgspec import Struct
from msgspec.structs import replace

from admission.errors import Reason, Refusal
from compile_tier.cache import FairCache
from compile_tier.plan import Sealed
from compile_tier.planner import Order
from compile_tier.tasks import SingleFlight

_VERDICT_S = 600.0  # a verdict on cost is a measurement, so it is taken again after this long
_REMEMBERED = (Reason.GRAMMAR_INVALID, Reason.GRAMMAR_TOO_COSTLY)


class Verdict(Struct, frozen=True):
    """A replica's report that an engine overran on a grammar."""

    key: str
    engine: str
    tenant: str


class _Known(Struct, frozen=True):
    sealed: Sealed | None = None
    refusal: tuple[Reason, str] | None = None
    banned: frozenset[str] = frozenset()
    expires: float | None = None


class Shard:
    def __init__(
        self,
        capacity: int,
        plan: Callable[[Order], Awaitable[Sealed]],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.cache: FairCache[_Known] = FairCache("shard", capacity)
        self._plan, self._clock = plan, clock
        self._flights: SingleFlight[Sealed] = SingleFlight()

    async def resolve(self, order: Order) -> Sealed:
        key = order.spec.key()
        self.cache.get(key)
        while True:
            known = self._known(key)
            if known.refusal:
                raise Refusal(*known.refusal)
            plan = known.sealed.open(key) if known.sealed else None
            if known.sealed and plan and (plan.settled or not order.settle):
                return known.sealed
            flight = key, order.settle, known.banned
            joined = flight in self._flights
            own = replace(order, draft=known.sealed if plan else None, banned=known.banned)
            try:
                return await self._flights.run(flight, lambda: self._compile(key, own))  # noqa: B023
            except Refusal as refusal:
                # Another tenant's share is not this one's concern.
                if not (joined and refusal.reason is Reason.OVER_SHARE):
                    raise

    def condemn(self, verdict: Verdict) -> None:
        banned = self._known(verdict.key).banned | {verdict.engine}
        self._keep(verdict.key, _Known(banned=banned, expires=self._clock() + _VERDICT_S), verdict.tenant)

    async def _compile(self, key: str, order: Order) -> Sealed:
        try:
            sealed = await self._plan(order)
        except Refusal as refusal:
            if refusal.reason in _REMEMBERED:
                known = _Known(refusal=(refusal.reason, refusal.message), expires=self._clock() + _VERDICT_S)
                self._keep(key, known, order.caller.tenant)
            raise
        known = self._known(key)
        overtaken = known.banned != order.banned or (known.sealed and known.sealed.open(key) and not order.settle)
        if not overtaken:
            self._keep(key, replace(known, sealed=sealed), order.caller.tenant)
        return sealed

    def _known(self, key: str) -> _Known:
        known = self.cache.peek(key) or _Known()
        return known if known.expires is None or known.expires > self._clock() else _Known()

    def _keep(self, key: str, known: _Known, tenant: str) -> None:
        size = len(known.sealed.blob) if known.sealed else len(known.refusal[1].encode()) if known.refusal else 0
        self.cache.put(key, known, size, tenant)
