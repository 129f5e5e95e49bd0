"""Fills a step's masks on a thread that the engine can walk away from."""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

from compile_tier.decode.failures import overrun
from compile_tier.decode.sequence import Sequence
from compile_tier.grammars.matchers import Bitmask

_POLL_S = 0.005
_CONDEMNED_S = 10.0  # by then the replica has stopped sending the program

_Work = tuple[list[Sequence], Bitmask, list[int] | None]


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
            sequences, bitmask, tokens = work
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
            self.current = None
            self.done.put(answer)


class Guard:
    """Judges by the filling thread's CPU clock, so a busy machine makes a step slow but fails nobody."""

    def __init__(self, bitmask: Bitmask, on_new_bitmask: Callable[[], None] = lambda: None) -> None:
        self.bitmask = bitmask  # replaced after an overrun: the abandoned thread will still write to the old one
        self.due: list[Sequence] = []
        self._on_new_bitmask = on_new_bitmask
        self._filler = _Filler()
        self._abandoned: list[_Filler] = []
        self._condemned: dict[str, float] = {}  # files, and until when: so that n samples overrun only once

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

    def still_running(self) -> int:
        """How many abandoned fills have not ended."""
        return sum(filler.is_alive() for filler in self._abandoned)

    def close(self) -> None:
        self._filler.work.put(None)

    def _replay(self, sequences: list[Sequence], tokens: list[int] | None) -> list[int]:
        while sequences:
            if self._condemned:
                now = time.monotonic()
                self._condemned = {file: until for file, until in self._condemned.items() if until > now}
                for sequence in sequences:
                    if sequence.handle.file in self._condemned and not sequence.failure:
                        sequence.failure = overrun("it went past its budget in another sequence")
            filler = self._filler
            filler.work.put((sequences, self.bitmask, tokens))
            while (index := self._overrunning(filler, sequences)) is None:
                try:
                    return filler.done.get(timeout=_POLL_S)
                except Empty:
                    pass
            self._abandon(filler, sequences[index])
            sequences = sequences[index + 1 :]
        return []

    def _overrunning(self, filler: _Filler, sequences: list[Sequence]) -> int | None:
        with filler.lock:
            if (current := filler.current) is None:
                return None
            index, before = current
            filler.abandoned = time.clock_gettime(filler.clock) - before > sequences[index].handle.mask_seconds
            return index if filler.abandoned else None

    def _abandon(self, filler: _Filler, culprit: Sequence) -> None:
        culprit.failure = overrun(f"a mask took more than {1e3 * culprit.handle.mask_seconds:g} ms of CPU time")
        self._condemned[culprit.handle.file] = time.monotonic() + _CONDEMNED_S
        with contextlib.suppress(ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, filler.native_id or -1, 19)
        filler.work.put(None)
        self._abandoned = [each for each in (*self._abandoned, filler) if each.is_alive()]
        self._filler, self.bitmask = _Filler(), self.bitmask.copy()
        self._on_new_bitmask()
