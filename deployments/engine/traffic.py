"""What a replica is decoding: its capacity, and how many tokens it sends in a chunk."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from admission.errors import Reason, Refusal

_MAX_INTERVAL = 8
_WINDOW_S = 0.25


class Traffic:
    """Counts only requests whose grammar is ready, so those that wait for a compile use up nothing."""

    def __init__(self, max_sequences: int, chunks_per_second: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self.by_tenant: Counter[str] = Counter()
        self.streamed_tokens = 0
        self._max_sequences, self._chunks_per_second = max_sequences, chunks_per_second
        self._since, self._interval = clock(), 1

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

    def stream_interval(self) -> int:
        """Tokens to a chunk. A chunk costs the frontend far more than a token; the first and last never wait."""
        if (elapsed := self._clock() - self._since) > _WINDOW_S:
            wanted = math.ceil(self.streamed_tokens / elapsed / self._chunks_per_second)
            self._interval = min(max(wanted, 1), _MAX_INTERVAL)
            self._since, self.streamed_tokens = self._since + elapsed, 0
        return self._interval
