"""The plans that a model replica holds, as files that its engine reads."""

import math
import pathlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from admission.errors import Reason, Refusal
from compile_tier.cache import ENTRY_BYTES, FairCache
from compile_tier.handle import Handle, write_program
from compile_tier.plan import Sealed
from compile_tier.planner import Order
from compile_tier.tasks import Background, SingleFlight

_RETRY_UPGRADE_S = 5.0
_PAGE = 4096
_PINNED_PER_FREE = 3  # so a lone tenant can pin three quarters of the store


@dataclass
class _Held:
    files: dict[str, int] = field(default_factory=dict)  # all that requests may still be running on
    handles: list[Handle] = field(default_factory=list)  # one for each program, the preferred first
    settled: bool = False
    warm: bool = False  # the engine has loaded the first
    upgrade_after: float = 0.0
    charged: Counter[str] = field(default_factory=Counter)  # while it is pinned


class Store:
    """A grammar's first request runs on a draft. Its second starts an upgrade, which no request waits for."""

    def __init__(
        self,
        folder: pathlib.Path,
        capacity: int,
        resolve: Callable[[Order], Awaitable[Sealed]],
        preload: Callable[[Handle], Awaitable[None]],
    ) -> None:
        self._folder, self._resolve, self._preload = folder, resolve, preload
        self._cache: FairCache[_Held] = FairCache("replica", capacity, self._delete)
        self._fetches: SingleFlight[None] = SingleFlight()
        self._upgrades = Background()
        self._pinned_bytes: Counter[str] = Counter()

    @asynccontextmanager
    async def hold(self, key: str, order: Order) -> AsyncIterator[Handle]:
        """The program for one request. Its file stays until the block ends."""
        held = self._cache.get(key)
        if held and held.handles and (held.settled or not order.settle) and time.monotonic() > held.upgrade_after:
            held.upgrade_after = math.inf
            self._upgrades.spawn(self._upgrade(key, replace(order, settle=True, background=True), held))
        if order.settle and held and held.handles and not held.settled:
            with suppress(Refusal):  # with the tier down or busy, the draft is better than an error
                await self._fetch_once(key, order)
            held = self._cache.peek(key)
        while not (held and held.handles):
            await self._fetch_once(key, order)
            held = self._cache.peek(key)
        with self._pinned(key, held, order.caller.tenant):
            yield replace(held.handles[0 if held.warm or order.settle else -1], caller=order.caller)

    def invalidate(self, key: str) -> None:
        """The next request asks the cluster again."""
        if held := self._cache.peek(key):
            held.handles, held.settled, held.warm, held.upgrade_after = [], False, False, 0.0

    def close(self) -> None:
        self._upgrades.cancel()

    @contextmanager
    def _pinned(self, key: str, held: _Held, tenant: str) -> Iterator[None]:
        """The tenant that pins a plan first is charged for it, and always has to leave room for others."""
        if not held.charged:
            size = sum(held.files.values()) + ENTRY_BYTES
            free = self._cache.capacity - self._pinned_bytes.total()
            if self._pinned_bytes[tenant] > _PINNED_PER_FREE * (free - size):
                message = "Your open requests hold too many bytes of grammars. Retry when one has ended."
                raise Refusal(Reason.TOO_MANY_REQUESTS, message)
            held.charged = Counter({tenant: size})
            self._pinned_bytes += held.charged
        self._cache.pin(key, 1)
        try:
            yield
        finally:
            if not self._cache.pin(key, -1):
                self._pinned_bytes -= held.charged
                held.charged.clear()

    async def _upgrade(self, key: str, order: Order, held: _Held) -> None:
        with suppress(Refusal):
            await self._fetch(key, order)  # even for a settled plan: it tells the shard that this one is reused
            if self._cache.peek(key) is held and held.settled:
                async with self.hold(key, order) as handle:
                    await self._preload(handle)
                held.warm = True
        if not held.warm:
            held.upgrade_after = time.monotonic() + _RETRY_UPGRADE_S

    async def _fetch_once(self, key: str, order: Order) -> None:
        await self._fetches.run((key, order.settle, order.caller.tenant), lambda: self._fetch(key, order))

    async def _fetch(self, key: str, order: Order) -> None:
        sealed = await self._resolve(order)
        plan = sealed.open(key)
        if plan is None:
            raise Refusal(Reason.UNAVAILABLE, "The compiled grammar arrived corrupt. Retry shortly.")
        held = self._cache.peek(key) or _Held()
        if held.settled and not plan.settled:
            return
        if (size := len(sealed.blob)) > self._cache.capacity / 2:
            message = f"The compiled grammar takes {size:,} bytes, over half of a replica's store (store_bytes)."
            raise Refusal(Reason.GRAMMAR_TOO_LARGE, message)
        full = Refusal(Reason.OVERLOADED, "The replica's grammar store is full of running requests. Retry shortly.")
        try:
            written = [write_program(self._folder, key, program) for program in plan.programs]
        except OSError:
            raise full from None
        files = held.files | {name: size + -size % _PAGE for name, size in written}
        if not self._cache.put(key, held, sum(files.values()), order.caller.tenant):
            self._delete(_Held({name: 0 for name in files if name not in held.files}))
            raise full
        held.files, held.settled = files, plan.settled
        named = zip(written, plan.programs, strict=True)
        held.handles = [Handle.of(name, each, order.caller, order.spec.budget) for (name, _), each in named]

    def _delete(self, held: _Held) -> None:
        for name in held.files:
            (self._folder / name).unlink(missing_ok=True)
