"""Two cases in which Python's own schedule for garbage collection is costly."""

import asyncio
import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS = 200_000  # after which Python still collects by itself
_LEAST_REST_S = 1.0
_REST = 100  # times as long as a collection took


@contextmanager
def importing() -> Iterator[None]:
    """Importing vLLM makes millions of objects and no garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


async def collect_by_the_clock() -> None:
    """Python's own schedule scans each open stream again and again, for a quarter of the process's CPU time.

    A higher threshold alone would not do: it counts objects, and one dead request can hold many megabytes.
    """
    gc.freeze()  # what start-up made
    gc.set_threshold(_ALLOCATIONS)
    while True:
        start = time.thread_time()
        gc.collect()
        await asyncio.sleep(max(_LEAST_REST_S, _REST * (time.thread_time() - start)))
