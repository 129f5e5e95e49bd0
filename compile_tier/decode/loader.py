"""Loads programs into the engine, off its step, and keeps them in a byte-bounded cache."""

import os
import pathlib
import threading
from concurrent.futures import Future, ThreadPoolExecutor

from compile_tier.cache import FairCache
from compile_tier.grammars.engines import Engines, Loaded
from compile_tier.handle import Handle, read_program
from compile_tier.turns import SharedThreads

_THREADS = 8
_BRIEF_MS, _SLOW_MS = 8, 20
_SLOW_NICENESS = 10  # on Linux, each thread has its own


class Loader:
    """Slow loads have threads of their own, and one tenant can fill only half of either kind."""

    def __init__(self, engines: Engines, folder: pathlib.Path, capacity: int) -> None:
        self._engines, self._folder = engines, folder
        self._cache: FairCache[Loaded] = FairCache("engine", capacity)
        self._loading: dict[str, Future[Loaded]] = {}
        self._lock = threading.Lock()
        self._executors = [ThreadPoolExecutor(_THREADS, "load", os.nice, (each,)) for each in (0, _SLOW_NICENESS)]
        self._quick, self._slow = (SharedThreads(each.submit, _THREADS // 2) for each in self._executors)

    def load(self, handle: Handle) -> Future[Loaded]:
        with self._lock:
            if loaded := self._cache.get(handle.file):
                ready: Future[Loaded] = Future()
                ready.set_result(loaded)
                return ready
            if handle.file not in self._loading:
                threads = self._slow if handle.load_ms > _SLOW_MS else self._quick
                self._loading[handle.file] = threads.submit(handle.caller, lambda: self._load(handle))
            return self._loading[handle.file]

    def is_brief(self, handle: Handle) -> bool:
        """Whether its load will be over within a forward pass, so that the prompt need not wait for it."""
        return handle.load_ms < _BRIEF_MS and len(self._loading) <= 1

    def close(self) -> None:
        for executor in self._executors:
            executor.shutdown(wait=False, cancel_futures=True)

    def _load(self, handle: Handle) -> Loaded:
        try:
            program = read_program(self._folder, handle.file)
            loaded = self._engines.load(program)
            with self._lock:
                self._cache.put(handle.file, loaded, program.memory_bytes, handle.caller.tenant)
            return loaded
        finally:
            with self._lock:
                del self._loading[handle.file]
