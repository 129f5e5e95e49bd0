"""Loads programs into the engine, off its step, and keeps them in a byte-bounded cache."""

import os
import pathlib
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from admission.errors import Reason, Refusal
from compile_tier.cache import FairCache
from compile_tier.grammars.engines import Engines, Loaded
from compile_tier.handle import Handle, read_program
from compile_tier.plan import Path

_MAX_ABANDONED = 2
_NICENESS = {Path.LLGUIDANCE: 0, Path.ARTIFACT: 5, Path.SOURCE: 10}  # on Linux, each thread has its own


class Loader:
    def __init__(self, engines: Engines, folder: pathlib.Path, capacity: int, abandoned: Callable[[], int]) -> None:
        self._engines, self._folder, self._abandoned = engines, folder, abandoned
        self._cache: FairCache[Loaded] = FairCache("engine", capacity)
        self._loading: dict[str, Future[Loaded]] = {}
        self._lock = threading.Lock()
        # Each path has its own threads, so that a slow load delays no other request.
        self._threads = {path: ThreadPoolExecutor(8, f"load-{path}", os.nice, (_NICENESS[path],)) for path in Path}

    def load(self, handle: Handle) -> Future[Loaded]:
        with self._lock:
            if loaded := self._cache.get(handle.file):
                ready: Future[Loaded] = Future()
                ready.set_result(loaded)
                return ready
            if handle.file not in self._loading:
                self._loading[handle.file] = self._threads[handle.path].submit(self._load, handle)
            return self._loading[handle.file]

    def close(self) -> None:
        for threads in self._threads.values():
            threads.shutdown(wait=False, cancel_futures=True)

    def _load(self, handle: Handle) -> Loaded:
        try:
            program = read_program(self._folder, handle.file)
            if program.open_ended and self._abandoned() >= _MAX_ABANDONED:
                message = "The engine is still running masks that overran, and takes no new rules. Retry shortly."
                raise Refusal(Reason.OVERLOADED, message)
            loaded = self._engines.load(program)
            with self._lock:
                self._cache.put(handle.file, loaded, program.memory_bytes, handle.caller.tenant)
            return loaded
        finally:
            with self._lock:
                del self._loading[handle.file]
