"""Floods small caches with unique schemas and kills compiles, while watching everything that could leak.

python -m benchmarks.soak [--schemas 20000] [--kills 500]
"""

import argparse
import asyncio
import hashlib
import itertools
import json
import shutil
import sys
import tempfile
from pathlib import Path

import psutil

from admission.limits import MIB
from benchmarks import costly
from benchmarks.load import NAMED, callers, chat, client, report_schema, under
from benchmarks.servers import PACED, ROLES, running, weightless_model
from benchmarks.tables import print_table

_CAPS = {"shard": 2 * MIB, "replica": 8 * MIB, "engine": 16 * MIB}
_ROUNDS = 10
_WORKING_SET = 20
_LEVEL = 1.05  # the most that memory may grow over the second half
_salts = itertools.count(_WORKING_SET)


def settings():
    def tenant(key, **more):
        return {"key_sha256": hashlib.sha256(key.encode()).hexdigest(), **more}

    return {
        "cache": {"max_bytes": _CAPS["shard"]},
        "models": [{"store_bytes": _CAPS["replica"], "engine_bytes": _CAPS["engine"]}],
        "tenants": {
            "steady": tenant("steady", operator=True),
            "flood": tenant("flood", limits={"compile_seconds": 0.1}),
        },
    }


def _unique():
    """One in ten comes three times, and so gets an artifact."""
    salt = next(_salts)
    return [chat(under(report_schema(salt)), 2)] * (1 if salt % 10 else 3)


async def flood(server, schemas, kills):
    work = [_unique() for _ in range(schemas)]
    for index in range(kills):
        work.insert(index * (schemas // kills + 1), [chat(costly.long_regex(next(_salts)), 2, temperature=0)])
    queue = iter(work)

    async def caller():
        for body in itertools.chain.from_iterable(queue):
            result = await ask(body)
            assert result.status in (200, 400), result.status

    async with client(server, "flood") as ask:
        await asyncio.gather(*(caller() for _ in range(16)))


def sample(server):
    server.wait_until_idle()
    metrics, processes = server.metrics(), server.processes()
    memory = server.by_role(lambda process: process.memory_full_info().pss / MIB)
    (raylet,) = server.processes("raylet/raylet ")
    return {
        "Kills": metrics.total("grammargate_kills_total", cause="deadline"),
        "Processes": len(processes),
        "Descriptors": sum(each.num_fds() for each in processes),
        **{f"{level}, MiB": metrics.total("grammargate_cache_bytes", cache=level) / MIB for level in _CAPS},
        "/dev/shm": shutil.disk_usage("/dev/shm").used / MIB,
        "Object store": sum(each.rss for each in raylet.memory_maps() if "plasma" in each.path) / MIB,
        "PSS": memory.total(),
        **{role: memory[role] for role in ROLES},
    }


async def soak(server, schemas, kills):
    """The samples, and the share of the steady tenant's requests that ran on their artifact."""
    bodies = itertools.cycle([chat(under(report_schema(salt)), 2) for salt in range(_WORKING_SET)])
    async with client(server, "steady") as ask:
        for _ in range(3 * _WORKING_SET):
            await ask(next(bodies))

        async def steady():
            await asyncio.sleep(0.25)  # so that the flood turns each cache over between two uses of a schema
            return await ask(next(bodies))

        samples, results = [await asyncio.to_thread(sample, server)], []
        for _ in range(_ROUNDS):
            async with callers(1, steady) as seen:
                await flood(server, schemas // _ROUNDS, kills // _ROUNDS)
            results += seen
            samples.append(await asyncio.to_thread(sample, server))
    return samples, sum(each.path == "xgrammar_artifact" for each in results) / len(results)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--schemas", type=int, default=20_000)
    parser.add_argument("--kills", type=int, default=500)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "settings.json")).write_text(json.dumps(settings()))
        model = weightless_model(Path(folder, "model"))
        with running("grammargate", model, *PACED, *NAMED, "--settings", path, key="steady") as server:
            samples, hits = asyncio.run(soak(server, args.schemas, args.kills))
            zombies = [each for each in psutil.Process(server.process.pid).children(True) if each.status() == "zombie"]
    rows = [[args.schemas * index // _ROUNDS, *each.values()] for index, each in enumerate(samples)]
    print_table(["Schemas", *samples[0]], rows)
    print(f"The steady tenant's hit rate: {hits:.2%}")
    middle, last = samples[_ROUNDS // 2], samples[-1]
    faults = {
        "a cache passed its cap": any(s[f"{level}, MiB"] * MIB > cap for s in samples for level, cap in _CAPS.items()),
        "too few compiles were killed": last["Kills"] < args.kills,
        "processes leak": zombies or last["Processes"] > samples[0]["Processes"],
        "descriptors leak": last["Descriptors"] > middle["Descriptors"] + 16,  # connections come and go
        "memory still grows": any(
            last[name] > _LEVEL * middle[name] + 1 for name in ("PSS", "/dev/shm", "Object store")
        ),
        "the steady tenant was evicted": hits <= 0.99,
    }
    return "; ".join(fault for fault, found in faults.items() if found) or 0


if __name__ == "__main__":
    sys.exit(main())
