"""The owner's side of a zygote and of the killable workers forked from it."""

import asyncio
import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from typing import Any

from compile_tier.workers import zygote

_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


class Death(StrEnum):
    """Why a worker ended during a job. The first three are the job's fault."""

    DEADLINE = "deadline"
    MEMORY = "memory"
    CRASH = "crash"
    STARVED = "starved"  # the machine was too busy to give it its CPU time
    LOST = "lost"  # something else killed it
    DROPPED = "dropped"  # nobody waited for it any more


_DEATHS = {
    -signal.SIGPROF: Death.DEADLINE,
    zygote.OUT_OF_MEMORY: Death.MEMORY,
    -signal.SIGABRT: Death.MEMORY,  # how Rust and C++ end when an allocation fails
    -signal.SIGSEGV: Death.CRASH,
    -signal.SIGFPE: Death.CRASH,
    0: Death.CRASH,
}


class Worker:
    def __init__(
        self, pid: int, parent: int, preloads: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.pid, self.parent, self.preloads = pid, parent, preloads
        self.cpu_s = 0.0
        self.grown_bytes = 0
        self._reader, self._writer = reader, writer

    @property
    def alive(self) -> bool:
        return not self._reader.at_eof()

    async def run(
        self, function: str, args: tuple[Any, ...], cpu_s: float, memory_bytes: int
    ) -> tuple[Any, Exception | None]:
        """What the function returned or raised. Raises EOFError or ConnectionError if the process ends first."""
        self._writer.write(zygote.pack((function, args, cpu_s, memory_bytes)))
        (size,) = zygote.HEADER.unpack(await self._reader.readexactly(zygote.HEADER.size))
        value, error, self.cpu_s, self.grown_bytes = pickle.loads(await self._reader.readexactly(size))
        return value, error

    def close(self) -> None:
        self._writer.transport.abort()


class Zygote:
    """Forks workers that have `module` imported. If the zygote dies, the next call starts another."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._preloads: list[tuple[str, str, tuple[Any, ...]]] = []
        self._thread = ThreadPoolExecutor(1, "zygote")  # its commands block, and go one at a time
        self._start()

    async def preload(self, function: str, *args: Any) -> None:
        """Calls a trusted function in the zygote, so that later workers inherit what it builds."""

        def preload() -> None:
            self._ask(("call", function, args))
            self._preloads.append(("call", function, args))

        await asyncio.wrap_future(self._thread.submit(preload))

    def is_current(self, worker: Worker) -> bool:
        return worker.preloads == len(self._preloads)

    async def fork(self, niceness: int) -> Worker:
        def fork() -> tuple[int, int, int, int]:
            pid = self._ask(("fork", niceness))
            return pid, self._process.pid, len(self._preloads), socket.recv_fds(self._control, 1, 1)[1][0]

        pid, parent, preloads, fd = await asyncio.wrap_future(self._thread.submit(fork))
        streams = await asyncio.open_unix_connection(sock=socket.socket(fileno=fd), limit=1 << 20)
        return Worker(pid, parent, preloads, *streams)

    def kill(self, worker: Worker) -> None:
        worker.close()
        if self._owns(worker):  # until it is reaped, its pid cannot be another process's
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker.pid, signal.SIGKILL)

    async def reap(self, worker: Worker) -> Death:
        """Waits for an ended worker, and brings its CPU time up to date."""

        def reap() -> Death:
            if not self._owns(worker):
                return Death.LOST
            code, worker.cpu_s = self._exchange(("reap", worker.pid))
            return _DEATHS.get(code, Death.LOST)

        try:
            return await asyncio.wrap_future(self._thread.submit(reap))
        except (EOFError, ConnectionError):
            return Death.LOST

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._module = ""
        self._stop()

    def _owns(self, worker: Worker) -> bool:
        return worker.parent == self._process.pid and self._process.poll() is None

    def _start(self) -> None:
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", zygote.__name__, self._module, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            )

    def _stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._control.close()

    def _ask(self, command: tuple[Any, ...]) -> Any:
        try:
            return self._exchange(command)
        except (EOFError, OSError):
            if not self._module:
                raise
            self._stop()
            self._start()
            for preload in self._preloads:
                self._exchange(preload)
            return self._exchange(command)

    def _exchange(self, command: tuple[Any, ...]) -> Any:
        self._control.sendall(zygote.pack(command))
        return zygote.receive(self._control)
