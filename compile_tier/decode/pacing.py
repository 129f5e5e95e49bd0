"""Makes sequences whose masks are slow, though within budget, sit out steps so that others keep their speed."""

import math
from collections import OrderedDict

from compile_tier import metrics
from compile_tier.decode.sequence import Sequence
from compile_tier.spec import Caller

_ALLOWANCE_S = 0.0005  # for a connection's first mask in a step
_FURTHER_S = 0.0001  # for each of its others, as with `n`
_BURST_S = 0.025  # what a connection can save up
_TENANT_BURST_STEPS = 250  # how far ahead a tenant's connections together can spend
_SHARED_S = 0.001  # what all sequences that are past their allowance get together, each step
_HIDDEN_S = 0.003  # a longer mask does not hide behind the forward pass, and waits for the square of its length
_CONNECTIONS_KEPT = 4096


class Pacing:
    def __init__(self) -> None:
        self.held: dict[str, int] = {}  # by request: the step at which it may run again
        self._spent: OrderedDict[Caller, float] = OrderedDict()  # past the allowance
        self._paid_until: dict[str, float] = {}  # by tenant: the step at which its share covers what it has spent

    def observe(self, sequences: list[Sequence], step: int) -> None:
        if self.held:
            self.held = {request: until for request, until in self.held.items() if until > step}
        seen: set[Caller] = set()
        for sequence in sequences:
            caller = sequence.handle.caller
            if sequence.cpu_s > _FURTHER_S or (self._spent and caller in self._spent):
                excess = sequence.cpu_s - (_FURTHER_S if caller in seen else _ALLOWANCE_S)
                seen.add(caller)
                spent = self._spent.pop(caller, 0.0) + excess
                if excess > 0 and spent > (burst := self._charge(caller, excess, step)):
                    steps = min(spent - burst, excess) / _SHARED_S * max(excess / _HIDDEN_S, 1)
                    self.held[sequence.request_id] = step + math.ceil(steps * (1 + len(self.held)))
                if spent > 0:
                    self._spent[caller] = min(spent, _BURST_S)
        while len(self._spent) > _CONNECTIONS_KEPT:
            self._spent.popitem(last=False)

    def release(self) -> None:
        """For when nobody else is running, so that there is nobody to protect."""
        self.held.clear()

    def _charge(self, caller: Caller, seconds: float, step: int) -> float:
        """Returns the connection's burst, which a tenant cannot renew for ever by connecting again."""
        metrics.TENANT_SECONDS.labels(caller.tenant, "mask").inc(seconds)
        ahead = max(self._paid_until.get(caller.tenant, 0.0) - step, 0.0) + seconds / _SHARED_S / caller.weight
        self._paid_until[caller.tenant] = step + min(ahead, 2 * _TENANT_BURST_STEPS)
        return _BURST_S if ahead < _TENANT_BURST_STEPS else 0.0
