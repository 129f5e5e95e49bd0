"""Compiles a second with one worker and with two, and how soon a killed worker is replaced.

python -m benchmarks.compile_scaling MASKBENCH/data [--count 200]
"""

import argparse
import asyncio
import json
import math
import time
from contextlib import suppress

from prometheus_client import REGISTRY

from admission.errors import Refusal
from admission.limits import Limits
from benchmarks import costly
from benchmarks.samples import real_schemas
from benchmarks.servers import MODEL
from benchmarks.tables import percentile, print_table
from compile_tier.spec import Budget, Caller, Kind, Spec
from compile_tier.workers.pool import Job, Lane, Pool, TooCostly
from deployments.engine.vocabulary import vocabulary_named

_BUDGET = Budget.of(Limits())


async def started(vocabulary, workers):
    pool = Pool("compile", "compile_tier.grammars.workbench", [Lane(math.inf, workers, niceness=0, queue=8)])
    await pool.preload("learn", vocabulary)
    return pool


async def build(pool, spec, cpu_s):
    caller = Caller("benchmark", connection=spec.key())
    with suppress(Refusal, TooCostly):
        await pool.run(Job("build_xgrammar", (spec, True), caller, cpu_s, _BUDGET.compile_memory_bytes))


async def compiles_a_second(vocabulary, schemas, workers):
    pool, digest = await started(vocabulary, workers), vocabulary.digest()
    specs = (Spec(Kind.JSON, json.dumps(schema), digest, _BUDGET) for schema in schemas)

    async def caller():
        for spec in specs:
            await build(pool, spec, 1.0)

    start, before_s = time.perf_counter(), _charged_s()
    await asyncio.gather(*(caller() for _ in range(4)))
    seconds, cpu_s = time.perf_counter() - start, _charged_s() - before_s
    pool.close()
    return [workers, len(schemas) / seconds, cpu_s / seconds, 1e3 * cpu_s / len(schemas)]


def _charged_s():
    return (
        REGISTRY.get_sample_value("grammargate_tenant_seconds_total", {"tenant": "benchmark", "work": "compile"}) or 0
    )


async def replacement_ms(vocabulary):
    """From a job's deadline to the answer to the next job, with one worker."""
    pool, digest, cpu_s, times = await started(vocabulary, 1), vocabulary.digest(), 0.1, []
    for salt in range(51):
        source = costly.long_regex(salt)["structured_outputs"]["regex"]
        start = time.perf_counter()
        await build(pool, Spec(Kind.REGEX, source, digest, _BUDGET), cpu_s)
        await build(pool, Spec(Kind.CHOICE, '["a"]', digest, _BUDGET), 1.0)
        times.append(1e3 * (time.perf_counter() - start - cpu_s))
    pool.close()
    return percentile(times[1:], 50), max(times[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--count", type=int, default=200)
    args = parser.parse_args()
    vocabulary, schemas = vocabulary_named(MODEL), real_schemas(args.data, args.count)
    rows = [asyncio.run(compiles_a_second(vocabulary, schemas, workers)) for workers in (1, 2, 1, 2)]
    print_table(["Workers", "Compiles/s", "Cores kept busy", "CPU ms a compile"], rows)
    print_table(["Replacement: median, ms", "Slowest"], [asyncio.run(replacement_ms(vocabulary))])


if __name__ == "__main__":
    main()
