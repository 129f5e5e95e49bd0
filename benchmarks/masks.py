"""The engine's mask time a step, for 256 requests on mixed real schemas.

python -m benchmarks.masks MASKBENCH/data [--vocabulary 131k] [--count 100]
"""

import asyncio
import itertools
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import orjson

from benchmarks.load import NAMED, callers, chat, client, under
from benchmarks.samples import in_time, real_schemas, sample_parser, without_stalls
from benchmarks.servers import running, weightless_model
from benchmarks.tables import percentile, print_table

_BATCH = 256
_FLAGS = ["--worker-cls", "benchmarks.mask_worker.MaskTimingWorker", "--max-num-seqs", _BATCH, "--no-async-scheduling"]


async def served(server, schemas):
    """Those that the server takes, sent until it knows them."""
    async with client(server) as ask:
        for _ in range(3):
            schemas = [each for each in schemas if (await in_time(ask(chat(under(each), 1)), each)).status == 200]
            await asyncio.to_thread(server.wait_until_idle)
    return schemas


async def measure(server, schemas, times, seconds):
    prompts = ([{"role": "user", "content": f"Describe lamp {number}."}] for number in itertools.count())
    bodies = (chat(under(schema), 128, stream=False, messages=next(prompts)) for schema in schemas)  # so tokens differ
    cycle = itertools.cycle(map(orjson.dumps, bodies))
    # More callers than the batch takes, so that it stays full.
    async with client(server) as ask, callers(_BATCH + 64, lambda: ask(next(cycle))) as results:
        await asyncio.sleep(5)
        times.write_text("")
        await asyncio.sleep(seconds)
        steps = np.loadtxt(times, ndmin=2)
    await asyncio.to_thread(server.wait_until_idle)
    full = 1e3 * steps[steps[:, 0] >= 0.9 * _BATCH, 1:]
    artifacts = np.mean([each.path == "xgrammar_artifact" for each in results])
    failed = np.mean([each.status != 200 for each in results])
    return [
        len(full),
        *(percentile(each, rank) for each in full.T for rank in (50, 99)),
        f"{failed:.1%}",
        f"{artifacts:.0%}" if artifacts else "",
    ]


def compare(args, schemas):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        model, times = weightless_model(Path(folder, "model"), args.vocabulary), Path(folder, "times")
        env, servers = {"MASK_TIMES": str(times), "PYTHONPATH": str(Path(__file__).parent.parent)}, {}
        for kind in args.servers:  # every server is timed on the schemas that all of them take
            servers[kind] = stack.enter_context(running(kind, model, *_FLAGS, *NAMED, env=env))
            schemas = asyncio.run(served(servers[kind], schemas))
        return [
            [kind, len(schemas), *asyncio.run(measure(server, schemas, times, args.seconds))]
            for kind, server in servers.items()
        ]


def main():
    parser = sample_parser(__doc__, count=100)
    parser.add_argument("--seconds", type=float, default=20)
    args = parser.parse_args()
    rows, _ = without_stalls(partial(compare, args), real_schemas(args.data, args.count, args.skip))
    columns = ["Schemas", "Steps", "Wait p50, ms", "p99", "CPU p50", "p99", "With accepts p50", "p99", "Failed"]
    print_table([args.vocabulary, *columns, "On artifacts"], rows)


if __name__ == "__main__":
    main()
