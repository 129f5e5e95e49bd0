"""Turns in queues that would otherwise be first come, first served: by tenant, then by connection."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

from compile_tier.spec import Caller

T = TypeVar("T")


def in_turns(waiting: Iterable[T], running: Iterable[T], caller_of: Callable[[T], Caller]) -> list[T]:
    """`waiting`, in the order that evens out what each caller has running. Ties keep their order."""
    connections = Counter(map(caller_of, running))
    tenants: Counter[str] = Counter()
    for caller, count in connections.items():
        tenants[caller.tenant] += count

    def connections_turn(item: T) -> int:
        connections[caller := caller_of(item)] += 1
        return connections[caller]

    def tenants_turn(item: T) -> float:
        caller = caller_of(item)
        tenants[caller.tenant] += 1
        return tenants[caller.tenant] / caller.weight

    return sorted(sorted(waiting, key=connections_turn), key=tenants_turn)


def settle(future: Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)


class SharedThreads:
    """Lets one tenant occupy only `most` of an executor's threads. A job cancelled while it waits never runs."""

    def __init__(self, submit: Callable[[Callable[[], None]], object], most: int) -> None:
        self._submit, self._most = submit, most
        self._waiting: dict[str, dict[str, deque[tuple[Future[Any], Callable[[], Any]]]]] = {}
        self._threads: Counter[str] = Counter()
        self._lock = threading.Lock()

    def submit(self, caller: Caller, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            self._waiting.setdefault(caller.tenant, {}).setdefault(caller.connection, deque()).append((future, work))
            if self._threads[caller.tenant] >= self._most:
                return future
            self._threads[caller.tenant] += 1
        self._submit(lambda: self._run_one(caller.tenant))
        return future

    def _run_one(self, tenant: str) -> None:
        with self._lock:
            if not (connections := self._waiting[tenant]):
                self._threads[tenant] -= 1
                return
            jobs = connections.pop(connection := next(iter(connections)))
            future, work = jobs.popleft()
            if jobs:
                connections[connection] = jobs
        settle(future, work)
        with self._lock:
            if not connections:
                self._threads[tenant] -= 1
                return
        self._submit(lambda: self._run_one(tenant))  # behind any other tenant's
