"""Makes sequences whose masks are slow, though within budget, sit out steps so that others keep their speed."""

from collections import OrderedDict

from compile_tier.decode.sequence import Sequence
from compile_tier.spec import Caller

_ALLOWANCE_S = 0.0005  # for each mask
_BURST_S = 0.025  # what a connection can save up
_SHARED_S = 0.001  # what all sequences that are past their allowance get together, each step
_CONNECTIONS_KEPT = 4096


class Pacing:
    def __init__(self) -> None:
        self.held: dict[str, int] = {}  # by request: the step at which it may run again
        self._spent: OrderedDict[Caller, float] = OrderedDict()  # past the allowance
        self._free_step = 0.0

    def observe(self, sequences: list[Sequence], step: int) -> None:
        if self.held:
            self.held = {request: until for request, until in self.held.items() if until > step}
        for sequence in sequences:
            caller = sequence.handle.caller
            if sequence.cpu_s > _ALLOWANCE_S or (self._spent and caller in self._spent):
                spent = self._spent.pop(caller, 0.0) + sequence.cpu_s - _ALLOWANCE_S
                if spent > _BURST_S:
                    self._free_step = max(self._free_step, step) + (spent - _BURST_S) / _SHARED_S
                    self.held[sequence.request_id] = int(self._free_step)
                if spent > 0:
                    self._spent[caller] = min(spent, _BURST_S)
        while len(self._spent) > _CONNECTIONS_KEPT:
            self._spent.popitem(last=False)

    def release(self) -> None:
        """For when nobody else is running, so that there is nobody to protect."""
        self.held.clear()
        self._free_step = 0.0
