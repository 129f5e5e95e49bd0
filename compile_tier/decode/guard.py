"""Fills a step's masks on a thread that the engine can walk away from."""

import contextlib
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from queue import Empty, SimpleQueue

from compile_tier.decode.failures import overrun, still_overrunning
from compile_tier.decode.sequence import Sequence
from compile_tier.grammars.matchers import Bitmask
from compile_tier.handle import Handle

_POLL_S = 0.005
_CONDEMNED_S = 10.0  # by then the replica has stopped sending the program
_SLOW = 0.2  # of `mask_seconds`
_SLOW_TOGETHER = 4  # times `mask_seconds`: after that much of one tenant's slow masks in a step, any more overruns
_MAX_ABANDONED = 4  # running fills of one tenant

_Work = tuple[list[Sequence], Bitmask, list[int] | None, defaultdict[str, float]]


class _Filler(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="grammar-masks", daemon=True)
        self.work: SimpleQueue[_Work | None] = SimpleQueue()
        self.done: SimpleQueue[list[int]] = SimpleQueue()
        self.current: tuple[int, float] | None = None  # the index being replayed, and the CPU clock before it
        self.abandoned = False
        self.lock = threading.Lock()  # so that it is never abandoned just as it moves to the next sequence
        self.start()
        assert self.ident is not None
        self.clock = time.pthread_getcpuclockid(self.ident)

    def run(self) -> None:
        while work := self.work.get():
            sequences, bitmask, tokens, slow_s = work
            answer: list[int] = []
            before = time.thread_time()
            for index, sequence in enumerate(sequences):
                with self.lock:
                    if self.abandoned:
                        return
                    self.current = index, before
                if not sequence.failure:
                    answer = sequence.replay(bitmask, tokens)
                now = time.thread_time()
                sequence.cpu_s, before = now - before, now
                if sequence.cpu_s > _SLOW * sequence.handle.mask_seconds:
                    slow_s[sequence.handle.caller.tenant] += sequence.cpu_s
            self.current = None
            self.done.put(answer)


class Guard:
    """Judges by the filling thread's CPU clock, so a busy machine makes a step slow but fails nobody."""

    def __init__(self, bitmask: Bitmask, on_new_bitmask: Callable[[], None] = lambda: None) -> None:
        self.bitmask = bitmask  # replaced after an overrun: the abandoned thread will still write to the old one
        self.due: list[Sequence] = []
        self._on_new_bitmask = on_new_bitmask
        self._filler = _Filler()
        self._abandoned: list[tuple[str, _Filler]] = []  # each with its tenant
        # Until when a tenant's other sequences on a file end with the one that overran: n samples overrun only once.
        self._condemned: dict[tuple[str, str], float] = {}

    def fill(self) -> list[Sequence]:
        """Fills every row asked for since the last call, and returns the sequences that asked."""
        due, self.due = self.due, []
        self._replay(due, None)
        for sequence in due:
            if sequence.failure:
                self.bitmask[sequence.rows] = -1  # whatever is sampled is thrown away
                sequence.rows = []
        return due

    def ask(self, sequence: Sequence, tokens: list[int]) -> list[int]:
        return self._replay([sequence], tokens)

    def still_running(self, tenant: str) -> int:
        """How many of a tenant's abandoned fills have not ended."""
        return sum(filler.is_alive() for owner, filler in self._abandoned if owner == tenant)

    def close(self) -> None:
        self._filler.work.put(None)

    def _replay(self, sequences: list[Sequence], tokens: list[int] | None) -> list[int]:
        slow_s: defaultdict[str, float] = defaultdict(float)
        while sequences:
            if self._condemned or self._abandoned:
                self._fail_the_barred(sequences)
            filler = self._filler
            filler.work.put((sequences, self.bitmask, tokens, slow_s))
            while (index := self._overrunning(filler, sequences, slow_s)) is None:
                try:
                    return filler.done.get(timeout=_POLL_S)
                except Empty:
                    pass
            handle = sequences[index].handle
            budget_s = _budget_s(handle, slow_s)
            sequences[index].failure = overrun(f"a mask took more than {1e3 * budget_s:g} ms of CPU time")
            slow_s[handle.caller.tenant] += budget_s
            self._abandon(filler, handle)
            sequences = sequences[index + 1 :]
        return []

    def _fail_the_barred(self, sequences: list[Sequence]) -> None:
        now = time.monotonic()
        self._condemned = {key: until for key, until in self._condemned.items() if until > now}
        self._abandoned = [(tenant, filler) for tenant, filler in self._abandoned if filler.is_alive()]
        barred = {tenant for tenant, _ in self._abandoned if self.still_running(tenant) >= _MAX_ABANDONED}
        for sequence in sequences:
            handle = sequence.handle
            if (handle.caller.tenant, handle.file) in self._condemned:
                sequence.failure = sequence.failure or overrun("it went past its budget in another sequence")
            elif handle.open_ended and handle.caller.tenant in barred:
                sequence.failure = sequence.failure or still_overrunning()

    def _overrunning(self, filler: _Filler, sequences: list[Sequence], slow_s: dict[str, float]) -> int | None:
        with filler.lock:
            if (current := filler.current) is None:
                return None
            index, before = current
            filler.abandoned = time.clock_gettime(filler.clock) - before > _budget_s(sequences[index].handle, slow_s)
            return index if filler.abandoned else None

    def _abandon(self, filler: _Filler, handle: Handle) -> None:
        self._condemned[handle.caller.tenant, handle.file] = time.monotonic() + _CONDEMNED_S
        with contextlib.suppress(ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, filler.native_id or -1, 19)
        filler.work.put(None)
        self._abandoned.append((handle.caller.tenant, filler))
        self._filler, self.bitmask = _Filler(), self.bitmask.copy()
        self._on_new_bitmask()


def _budget_s(handle: Handle, slow_s: dict[str, float]) -> float:
    used_up = slow_s.get(handle.caller.tenant, 0.0) >= _SLOW_TOGETHER * handle.mask_seconds
    return handle.mask_seconds * (_SLOW if used_up else 1)
