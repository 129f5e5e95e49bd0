import asyncio
import gc
import weakref

from deployments import garbage


class Request:
    pass


async def test_a_dead_request_is_freed_by_the_clock_however_few_objects_follow_it(monkeypatch):
    monkeypatch.setattr(garbage, "_REST", 0)
    monkeypatch.setattr(garbage, "_LEAST_REST_S", 0.01)
    thresholds, collecting = gc.get_threshold(), asyncio.create_task(garbage.collect_by_the_clock())
    await asyncio.sleep(0)
    request, freed = Request(), asyncio.Event()
    request.cycle = request
    weakref.finalize(request, freed.set)
    del request
    try:
        await asyncio.wait_for(freed.wait(), 5)
        assert gc.get_threshold()[0] > thresholds[0]
    finally:
        collecting.cancel()
        gc.unfreeze()
        gc.set_threshold(*thresholds)
