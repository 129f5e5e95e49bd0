"""Each tenant's cap on concurrent requests, over all ingress replicas."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress

from admission.errors import Reason, Refusal
from deployments import calls
from deployments.link.client import LinkLost
from deployments.link.peers import Peers, owner_of

_OWNER_S = 0.5


class Slots:
    """One replica counts for each tenant. A slot is an open call to it, so a replica that dies frees its own."""

    def __init__(self, name: str, ingresses: Peers) -> None:
        self.open: Counter[str] = Counter()
        self._name, self._ingresses = name, ingresses

    @asynccontextmanager
    async def hold(self, tenant: str, cap: int) -> AsyncIterator[None]:
        live = self._ingresses.live
        owner = owner_of(tenant)(live) if len(live) > 1 else None
        with ExitStack() as stack:
            granted = False
            if owner and owner.name != self._name:
                with suppress(LinkLost, TimeoutError):
                    call = stack.enter_context(owner.link.open(calls.HOLD_SLOT, (tenant, cap)))
                    granted = bool(await asyncio.wait_for(call.ready(), _OWNER_S))
            if not granted:
                stack.enter_context(self._take(tenant, cap))
            yield

    async def lend(self, asked: tuple[str, int], emit: Callable[[bool], None]) -> None:
        with self._take(*asked):
            emit(True)
            await asyncio.Future()

    @contextmanager
    def _take(self, tenant: str, cap: int) -> Iterator[None]:
        if self.open[tenant] >= cap:
            message = f"You have {cap} requests open, which is your limit. Retry when one has ended."
            raise Refusal(Reason.TOO_MANY_REQUESTS, message)
        self.open[tenant] += 1
        try:
            yield
        finally:
            self.open[tenant] -= 1
