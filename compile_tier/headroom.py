"""Spaces out a tenant's new grammars while the replica's machine has no CPU to spare.

A new grammar costs a replica far more than a known one, and no compile share covers that. Waiting slows a caller
that has many connections, where a refusal would only bring its next request sooner.
"""

import asyncio
import os
import time
from collections.abc import Callable

import psutil

from admission.errors import Reason, Refusal

_WINDOW_S = 0.25
_BUSY = 0.65  # of all cores
_MIN_GAP_S, _MAX_GAP_S = 0.01, 0.125
_HALF_LIFE_S = 3.0  # of the gap, once the machine has room
_BURST = 8
_MAX_WAIT_S = 5.0


def _busy_seconds() -> float:
    """Of the average core that this process may use. Work at a low priority holds nobody up, and does not count."""
    allowed = os.sched_getaffinity(0)
    cores = [times for number, times in enumerate(psutil.cpu_times(percpu=True)) if number in allowed]
    return sum(times.user + times.system + times.softirq for times in cores) / (len(cores) or 1)


class Headroom:
    def __init__(self, clock: Callable[[], float] = time.monotonic, busy: Callable[[], float] = _busy_seconds) -> None:
        self._clock, self._busy = clock, busy
        self._since, self._busy_s, self._gap_s = clock(), busy(), 0.0
        self._next: dict[str, float] = {}  # by tenant: its next turn

    async def wait(self, tenant: str) -> None:
        """For when other tenants are decoding."""
        if seconds := self.reserve(tenant):
            await asyncio.sleep(seconds)

    def reserve(self, tenant: str) -> float:
        now = self._clock()
        if (elapsed := now - self._since) > _WINDOW_S:
            used = self._busy() - self._busy_s
            eased = self._gap_s * 0.5 ** (elapsed / _HALF_LIFE_S)
            self._gap_s = min(max(2 * eased, _MIN_GAP_S), _MAX_GAP_S) if used > _BUSY * elapsed else eased
            self._since, self._busy_s = now, self._busy_s + used
        turn = max(self._next.get(tenant, now), now)
        seconds = max(turn - now - _BURST * self._gap_s, 0.0)
        if seconds > _MAX_WAIT_S:
            message = "You send more new grammars than this machine has room for beside other tenants. Retry shortly."
            raise Refusal(Reason.OVER_SHARE, message, retry_after_s=int(seconds))
        self._next[tenant] = turn + self._gap_s
        return seconds
