"""What a replica is decoding: its capacity, and how many tokens it sends in a chunk."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from admission.errors import Reason, Refusal

_WINDOW_S = 0.25
_IDLE, _BUSY = 0.2, 0.4  # of a core, used by the event loop
_SEQUENCES_PER_TOKEN = 8  # so a tenant with few streams gets every token at once, whatever others do


class Traffic:
    """Counts only requests whose grammar is ready, so those that wait for a compile use up nothing."""

    def __init__(
        self,
        max_sequences: int,
        max_chunk_tokens: int,
        clock: Callable[[], float] = time.monotonic,
        cpu_clock: Callable[[], float] = time.thread_time,
    ) -> None:
        self.by_tenant: Counter[str] = Counter()
        self._max_sequences, self._max_chunk_tokens = max_sequences, max_chunk_tokens
        self._clock, self._cpu_clock = clock, cpu_clock
        self._since, self._cpu_s, self._interval = clock(), cpu_clock(), 1

    @contextmanager
    def decoding(self, tenant: str, sequences: int) -> Iterator[None]:
        """A full replica still takes a tenant that has less than an even part of it."""
        even_part = self._max_sequences // (len(self.by_tenant) + 1)
        if self.by_tenant.total() + sequences > self._max_sequences and self.by_tenant[tenant] + sequences > even_part:
            raise Refusal(Reason.OVERLOADED, "The model is at its limit of sequences. Retry shortly.")
        self.by_tenant[tenant] += sequences
        try:
            yield
        finally:
            self.by_tenant[tenant] -= sequences
            if not self.by_tenant[tenant]:
                del self.by_tenant[tenant]

    def has_others(self, tenant: str) -> bool:
        return len(self.by_tenant) > (tenant in self.by_tenant)

    def stream_interval(self, tenant: str) -> int:
        """Tokens to a chunk. A chunk costs the frontend far more than a token; the first and last never wait."""
        if (elapsed := self._clock() - self._since) > _WINDOW_S:
            used = self._cpu_clock() - self._cpu_s
            if used > _BUSY * elapsed:
                self._interval = min(2 * self._interval, self._max_chunk_tokens)
            elif used < _IDLE * elapsed:
                self._interval = max(self._interval - int(elapsed / _WINDOW_S), 1)
            self._since, self._cpu_s = self._since + elapsed, self._cpu_s + used
        return min(self._interval, math.ceil((self.by_tenant[tenant] + 1) / _SEQUENCES_PER_TOKEN))
