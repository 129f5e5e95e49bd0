import asyncio
import math
import os
import signal

import psutil
import pytest

from admission.errors import Reason, Refusal
from admission.limits import GIB, MIB
from compile_tier.spec import Caller
from compile_tier.workers import pool as pool_module
from compile_tier.workers.pool import Job, Lane, Pool, TooCostly
from compile_tier.workers.process import Death
from tests.compile_tier.tiny import ALICE, BOB


@pytest.fixture
async def pool():
    made = Pool(
        "test", "tests.compile_tier.jobs", [Lane(0.05, 1, 0, queue=3, max_size=9), Lane(math.inf, 1, 0, queue=3)]
    )
    yield made
    made.close()


def job(function, *args, caller=ALICE, cpu_s=5.0, memory=GIB):
    return Job(function, args, caller, cpu_s, memory)


async def pid_in(file):
    while not (file.exists() and file.read_text()):
        await asyncio.sleep(0.005)
    return int(file.read_text())


async def death_of(work):
    with pytest.raises(TooCostly) as raised:
        await work
    return raised.value.death


async def test_a_worker_stays_warm_between_jobs_and_survives_an_exception(pool):
    first = await pool.run(job("pid"))
    with pytest.raises(KeyError, match="as asked"):
        await pool.run(job("fail"))
    assert await pool.run(job("pid")) == first != os.getpid()


async def test_a_job_too_large_for_a_lane_starts_in_the_next(pool):
    pids = [await pool.run(job("pid")._replace(size=size)) for size in (0, 9, 10)]
    assert pids[0] == pids[1] != pids[2]


async def test_native_code_is_killed_at_its_deadline_and_its_worker_replaced(pool, tmp_path):
    assert await death_of(pool.run(job("spin_natively", tmp_path / "pid", cpu_s=0.2))) is Death.DEADLINE
    assert not psutil.pid_exists(await pid_in(tmp_path / "pid"))
    assert await pool.run(job("burn", 0.1))


async def test_a_job_passes_under_its_memory_cap_and_is_killed_past_it(pool):
    assert await pool.run(job("keep", 30 * MIB, memory=32 * MIB))
    assert await death_of(pool.run(job("keep", 34 * MIB, memory=32 * MIB))) is Death.MEMORY


async def test_a_crash_ends_only_its_job(pool):
    assert await death_of(pool.run(job("crash"))) is Death.CRASH
    assert await pool.run(job("pid"))


async def test_a_worker_that_has_grown_is_replaced(pool, monkeypatch):
    monkeypatch.setattr(pool_module, "_MAX_GROWTH_BYTES", 4 * MIB)
    assert await pool.run(job("keep", 8 * MIB)) != await pool.run(job("pid"))


async def test_a_cheap_job_does_not_wait_behind_costly_ones_of_the_same_caller(pool, tmp_path):
    costly = [
        asyncio.create_task(pool.run(job("burn_then_wait", 0.1, tmp_path / "go", tmp_path / "pid"))) for _ in "ab"
    ]
    await pid_in(tmp_path / "pid")
    assert await pool.run(job("pid"))
    assert not any(task.done() for task in costly)
    (tmp_path / "go").touch()
    await asyncio.gather(*costly)


async def test_a_job_that_nobody_waits_for_is_killed(pool, tmp_path):
    task = asyncio.create_task(pool.run(job("wait_for", tmp_path / "never", tmp_path / "pid")))
    pid = await pid_in(tmp_path / "pid")
    task.cancel()
    while psutil.pid_exists(pid):
        await asyncio.sleep(0.005)
    assert not pool.open_jobs
    assert await pool.run(job("pid")) != pid


async def test_a_job_that_got_no_cpu_time_is_not_at_fault(pool, tmp_path, monkeypatch):
    monkeypatch.setattr(pool_module, "_MIN_SLACK_S", 0.05)
    with pytest.raises(Refusal) as raised:
        await pool.run(job("wait_for", tmp_path / "never", cpu_s=0.05))
    assert raised.value.reason is Reason.OVERLOADED


async def test_a_worker_killed_from_outside_is_not_the_jobs_fault(pool, tmp_path):
    task = asyncio.create_task(pool.run(job("wait_for", tmp_path / "never", tmp_path / "pid")))
    os.kill(await pid_in(tmp_path / "pid"), signal.SIGKILL)
    with pytest.raises(Refusal, match="lost"):
        await task


async def test_a_full_queue_sheds_the_heaviest_caller_and_serves_the_lightest_first(pool, tmp_path):
    running = asyncio.create_task(pool.run(job("wait_for", tmp_path / "go", tmp_path / "pid")))
    await pid_in(tmp_path / "pid")
    carol = Caller("carol", weight=10)
    pool.shares.charge(ALICE, 5)
    pool.shares.charge(carol, 10)
    served = []

    async def ask(caller):
        await pool.run(job("pid", caller=caller))
        served.append(caller)

    tasks = [asyncio.create_task(ask(caller)) for caller in (ALICE, ALICE, carol, BOB)]
    with pytest.raises(Refusal, match="queue is full"):
        await tasks.pop(1)
    (tmp_path / "go").touch()
    await asyncio.gather(running, *tasks)
    assert served == [BOB, carol, ALICE]


async def test_a_killed_job_is_charged_to_its_tenant(pool, tmp_path):
    await death_of(pool.run(job("spin_natively", tmp_path / "pid", cpu_s=0.3)))
    assert pool.shares.rank(ALICE)[0] > 0.1
    assert pool.shares.rank(BOB)[0] == 0


async def test_workers_inherit_preloads_even_after_the_zygote_dies(pool):
    await pool.run(job("pid"))
    await pool.preload("keep", 1)
    assert await pool.run(job("count_kept")) == 1
    worker = psutil.Process(await pool.run(job("pid")))
    worker.parent().kill()
    while worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE:
        await asyncio.sleep(0.005)
    await asyncio.sleep(0.01)  # for the loop to see the closed socket
    assert await pool.run(job("count_kept")) == 1
