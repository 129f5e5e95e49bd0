"""Who has burned how much CPU time lately, and who is past their share of it."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable, Collection
from dataclasses import dataclass

from admission.errors import Reason, Refusal
from compile_tier.spec import Caller

_WINDOW_S = 10.0  # usage decays with this time constant, so one busy core settles at this many seconds
_CONTENDED_S = 5.0  # how long tenants count as competing after their jobs have overlapped
_COSTLY_JOB_S = 0.25
_CONNECTIONS_KEPT = 4096


@dataclass(slots=True)
class _Account:
    at: float
    seconds: float = 0.0
    jobs: float = 0.0
    weight: float = 1.0
    contended_at: float = -math.inf
    suspended_until: float = -math.inf

    def decay(self, now: float) -> "_Account":
        factor = math.exp((self.at - now) / _WINDOW_S)
        self.at, self.seconds, self.jobs = now, self.seconds * factor, self.jobs * factor
        return self


class Shares:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._tenants: dict[str, _Account] = {}
        self._connections: OrderedDict[Caller, _Account] = OrderedDict()

    def admit(self, caller: Caller, busy: Collection[str]) -> None:
        """Refuses a tenant that is past its share of one core, if its jobs have lately run beside another's.

        `busy` are the tenants that have jobs running or waiting.
        """
        now, own = self._clock(), self._tenant(caller.tenant)
        own.weight = caller.weight
        if len(contenders := {caller.tenant, *busy}) > 1:
            for name in contenders:
                self._tenant(name).contended_at = now
        weights = sum(each.weight for each in self._tenants.values() if now - each.contended_at < _CONTENDED_S)
        share = _WINDOW_S * own.weight / weights if now - own.contended_at < _CONTENDED_S else math.inf
        if own.suspended_until > now:
            wait_s, cause = own.suspended_until - now, "Your grammars held up other tenants' decoding"
        elif weights > own.weight and own.seconds > share:
            wait_s = _WINDOW_S * math.log(own.seconds / share)
            cause = "Your grammars have used more than your share of compile time, which other tenants need"
        else:
            own.jobs += 1
            return
        message = f"{cause}. Retry in {math.ceil(wait_s)} s; grammars that are already compiled still work."
        raise Refusal(Reason.OVER_SHARE, message, retry_after_s=math.ceil(wait_s))

    def charge(self, caller: Caller, seconds: float) -> None:
        self._tenant(caller.tenant).seconds += seconds
        self._connection(caller).seconds += seconds

    def suspend(self, tenant: str, seconds: float) -> None:
        account = self._tenant(tenant)
        account.suspended_until = max(account.suspended_until, self._clock()) + seconds

    def rank(self, caller: Caller) -> tuple[float, float]:
        """Lower goes first: the tenant that has used least for its weight, then that tenant's lightest connection."""
        return self._tenant(caller.tenant).seconds / caller.weight, self._connection(caller).seconds

    def is_heavy(self, caller: Caller) -> bool:
        return self._connection(caller).seconds > _WINDOW_S / 10

    def sends_costly_jobs(self, tenant: str) -> bool:
        account = self._tenant(tenant)
        return account.seconds > _COSTLY_JOB_S * account.jobs

    def _tenant(self, name: str) -> _Account:
        now = self._clock()
        return self._tenants.setdefault(name, _Account(now)).decay(now)

    def _connection(self, caller: Caller) -> _Account:
        now = self._clock()
        account = self._connections.setdefault(caller, _Account(now))
        self._connections.move_to_end(caller)
        if len(self._connections) > _CONNECTIONS_KEPT:
            self._connections.popitem(last=False)
        return account.decay(now)
