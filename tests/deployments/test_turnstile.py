import asyncio

from deployments.engine.turnstile import Turnstile


async def test_a_burst_starts_in_order_a_few_at_a_time_and_one_that_leaves_holds_nobody_up():
    turnstile, started, counts = Turnstile(), [], []

    async def request(number):
        await turnstile.wait()
        started.append(number)

    tasks = [asyncio.create_task(request(number)) for number in range(1000)]
    await asyncio.sleep(0)
    tasks[1].cancel()
    for _ in range(100):
        await asyncio.sleep(0)
        counts.append(len(started))
    assert started == [0, *range(2, 1000)]
    assert min(filter(None, counts)) < 100
    await asyncio.wait_for(turnstile.wait(), 1)
