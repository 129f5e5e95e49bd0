"""Runs jobs in killable workers, so that a cheap job never waits behind a costly one.

Nobody knows what a job costs until it has run. So a job starts in a lane that gives it little CPU time,
and if it is killed there it starts again in the next, which gives it more at a lower priority. Each lane
has its own workers and its own bounded queue, served in the order of `Shares.rank`.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from admission.errors import Reason, Refusal
from admission.limits import MIB
from compile_tier import metrics
from compile_tier.spec import Caller
from compile_tier.tasks import Background
from compile_tier.workers.process import Death, Worker, Zygote
from compile_tier.workers.shares import Shares

_MAX_GROWTH_BYTES = 256 * MIB  # a worker that has kept more than this is replaced
_MIN_SLACK_S = 5.0
_MAX_WAIT_S = 30.0  # in one lane's queue


class Lane(NamedTuple):
    cpu_s: float
    workers: int
    niceness: int
    queue: int
    max_size: float = math.inf  # a larger job would mostly be killed here, and skips the lane


class Job(NamedTuple):
    function: str  # in the pool's module
    args: tuple[Any, ...]
    caller: Caller
    cpu_s: float
    memory_bytes: int
    first_lane: int = 0
    size: int = 0  # of its source


class TooCostly(Exception):
    """A job's process was killed through the job's own fault."""

    def __init__(self, death: Death, job: Job) -> None:
        super().__init__(
            {
                Death.DEADLINE: f"it needs more than {job.cpu_s:g} s of CPU time",
                Death.MEMORY: f"it needs more than {job.memory_bytes // MIB} MiB of memory",
                Death.CRASH: "it crashed the process that ran it",
            }[death]
        )
        self.death = death


@dataclass
class _Queue:
    lane: Lane
    idle: list[Worker] = field(default_factory=list)
    waiting: dict[asyncio.Future[Worker], Caller] = field(default_factory=dict)


class Pool:
    def __init__(self, name: str, module: str, lanes: Sequence[Lane]) -> None:
        self.shares = Shares()
        self.open_jobs: Counter[str] = Counter()  # by tenant, running or waiting
        self._name = name
        self._zygote = Zygote(module)
        self._queues = [_Queue(lane) for lane in lanes]
        self._workers: set[Worker] = set()
        self._tasks = Background()
        for queue in self._queues:
            for _ in range(queue.lane.workers):
                self._tasks.spawn(self._add_worker(queue))

    async def preload(self, function: str, *args: Any) -> None:
        """Once this returns, every job runs in a worker that has inherited the call's effect."""
        await self._zygote.preload(function, *args)
        for queue in self._queues:
            idle, queue.idle = queue.idle, []
            for worker in idle:
                self._release(queue, worker)

    async def run(self, job: Job) -> Any:
        """Raises what the function raised, TooCostly, or a Refusal when the pool is too busy."""
        self.open_jobs[job.caller.tenant] += 1
        try:
            for queue in self._queues[job.first_lane : -1]:
                if job.size > queue.lane.max_size:
                    continue
                if queue.lane.cpu_s >= job.cpu_s:
                    break
                try:
                    return await self._attempt(queue, job._replace(cpu_s=queue.lane.cpu_s))
                except TooCostly as killed:
                    if killed.death is not Death.DEADLINE:
                        raise
            else:
                queue = self._queues[-1]
            return await self._attempt(queue, job)
        finally:
            self.open_jobs -= Counter([job.caller.tenant])

    def close(self) -> None:
        self._tasks.cancel()
        for worker in self._workers:
            worker.close()
        self._zygote.close()

    async def _attempt(self, queue: _Queue, job: Job) -> Any:
        worker = await self._take(queue, job.caller)
        before_s = worker.cpu_s
        try:
            # Only CPU time can find a grammar guilty. The clock merely frees a worker that is being starved.
            async with asyncio.timeout(job.cpu_s + max(job.cpu_s, _MIN_SLACK_S)):
                value, error = await worker.run(job.function, job.args, job.cpu_s, job.memory_bytes)
        except asyncio.CancelledError:
            self._tasks.spawn(self._bury(self._replace(queue, worker), worker, job, before_s, Death.DROPPED))
            raise
        except (TimeoutError, EOFError, ConnectionError) as ended:
            known = Death.STARVED if isinstance(ended, TimeoutError) else None
            burial = self._tasks.spawn(self._bury(self._replace(queue, worker), worker, job, before_s, known))
            death = await asyncio.shield(burial)
            if death in (Death.STARVED, Death.LOST):
                message = f"The {self._name} worker was {death} before it had finished. Retry shortly."
                raise Refusal(Reason.OVERLOADED, message) from None
            raise TooCostly(death, job) from None
        self._charge(job, worker.cpu_s - before_s)
        self._release(queue, worker)
        if error is not None:
            raise error
        return value

    async def _take(self, queue: _Queue, caller: Caller) -> Worker:
        ticket: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        queue.waiting[ticket] = caller
        self._dispatch(queue)
        busy = Refusal(Reason.OVERLOADED, f"The {self._name} queue is full. Retry shortly.")
        if len(queue.waiting) > queue.lane.queue:
            last = max(reversed(queue.waiting), key=lambda each: self.shares.rank(queue.waiting[each]))
            del queue.waiting[last]
            if not last.done():
                last.set_exception(busy)
        start = time.monotonic()
        try:
            async with asyncio.timeout(_MAX_WAIT_S):
                return await ticket
        except (asyncio.CancelledError, TimeoutError) as ended:
            queue.waiting.pop(ticket, None)
            if ticket.done() and not ticket.cancelled() and not ticket.exception():
                self._release(queue, ticket.result())
            if isinstance(ended, TimeoutError):
                raise busy from None
            raise
        finally:
            metrics.QUEUE_WAIT.labels(self._name).observe(time.monotonic() - start)

    def _dispatch(self, queue: _Queue) -> None:
        while queue.idle and queue.waiting:
            if not queue.idle[-1].alive:
                self._replace(queue, queue.idle.pop())
                continue
            callers = set(queue.waiting.values())
            if len(queue.idle) == 1 < queue.lane.workers:  # a lane's last worker is kept for light callers
                callers = {caller for caller in callers if not self.shares.is_heavy(caller)}
            ranks = {caller: self.shares.rank(caller) for caller in callers}
            tickets = (ticket for ticket, caller in queue.waiting.items() if caller in ranks)
            ticket = min(tickets, key=lambda each: ranks[queue.waiting[each]], default=None)
            if ticket is None:
                return
            del queue.waiting[ticket]
            if not ticket.done():
                ticket.set_result(queue.idle.pop())

    def _release(self, queue: _Queue, worker: Worker) -> None:
        if self._zygote.is_current(worker) and worker.grown_bytes < _MAX_GROWTH_BYTES:
            queue.idle.append(worker)
            self._dispatch(queue)
        else:
            self._replace(queue, worker)

    def _replace(self, queue: _Queue, worker: Worker) -> asyncio.Task[Death]:
        self._workers.discard(worker)
        self._zygote.kill(worker)
        self._tasks.spawn(self._add_worker(queue))  # first: reaping waits until the old one's memory is freed
        return self._tasks.spawn(self._zygote.reap(worker))

    async def _add_worker(self, queue: _Queue) -> None:
        while True:
            try:
                worker = await self._zygote.fork(queue.lane.niceness)
                break
            except (EOFError, OSError):
                await asyncio.sleep(1)
        self._workers.add(worker)
        self._release(queue, worker)

    async def _bury(
        self, reaped: asyncio.Task[Death], worker: Worker, job: Job, before_s: float, known: Death | None
    ) -> Death:
        death = await reaped
        self._charge(job, worker.cpu_s - before_s)
        metrics.KILLS.labels(self._name, known or death).inc()
        return known or death

    def _charge(self, job: Job, seconds: float) -> None:
        self.shares.charge(job.caller, seconds)
        metrics.JOB_SECONDS.labels(self._name, job.function).observe(seconds)
        metrics.TENANT_SECONDS.labels(job.caller.tenant, self._name).inc(seconds)
