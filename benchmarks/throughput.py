"""Requests a second on a known schema, with CPU time and memory by process, and the time to start.

python -m benchmarks.throughput [--servers grammargate ...] [--vocabulary 49k] [--streams 4 64 256]
"""

import argparse
import asyncio
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import orjson

from admission.limits import MIB
from benchmarks.load import NAMED, PEERS, callers, chat, client, rate, report_schema, under
from benchmarks.servers import PACED, ROLES, running, weightless_model
from benchmarks.tables import print_table

_REQUEST = chat(under(report_schema(0)))


async def measure(server, streams, seconds):
    """The rate, and each role's milliseconds of CPU time a request."""
    body = orjson.dumps(_REQUEST)
    async with client(server) as ask, callers(streams, lambda: ask(body)) as results:
        await asyncio.sleep(3)
        before, start = server.cpu_seconds(), time.perf_counter()
        await asyncio.sleep(seconds)
        end, used = time.perf_counter(), server.cpu_seconds() - before
        await asyncio.sleep(1.5)
    assert {each.status for each in results} == {200}
    served = rate(results, start, end)
    return [served, *(1e3 * used[role] / served / (end - start) for role in ROLES)]


def one_round(kind, model, streams, seconds):
    """A row of figures for each count of streams, and one for start-up and memory."""
    start = time.monotonic()
    with running(kind, model, *PACED, *NAMED, "--async-scheduling") as server:
        server.http.post("/v1/chat/completions", json=_REQUEST | {"max_tokens": 1}).raise_for_status()
        started = time.monotonic() - start
        rates = [asyncio.run(measure(server, count, seconds)) for count in streams]
        memory = server.by_role(lambda process: process.memory_full_info().pss / MIB)
    return rates, [started, memory.total(), *(memory[role] for role in ROLES)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--servers", nargs="+", choices=[*PEERS, "serve-run"], default=PEERS)
    parser.add_argument("--vocabulary", choices=["49k", "131k"], default="49k")
    parser.add_argument("--streams", nargs="+", type=int, default=[4, 64, 256])
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--rounds", type=int, default=3, help="the servers take turns, and medians are reported")
    args = parser.parse_args()
    rates, sizes = defaultdict(list), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        model = weightless_model(Path(folder, "model"), args.vocabulary)
        for kind in args.servers * args.rounds:
            rate_rows, size_row = one_round(kind, model, args.streams, args.seconds)
            sizes[kind].append(size_row)
            for count, row in zip(args.streams, rate_rows, strict=True):
                rates[count, kind].append(row)
    print_table(
        ["Streams", "Server", "Range", "Requests/s", f"CPU ms a request: {ROLES[0]}", *ROLES[1:]],
        [[count, kind, *_summary(rates[count, kind])] for count in args.streams for kind in args.servers],
    )
    print_table(
        ["Server", "Range", "To first reply, s", "Memory (PSS), MiB", *ROLES],
        [[kind, *_summary(rows)] for kind, rows in sizes.items()],
    )


def _summary(rows):
    """The range of the first column, and each column's median."""
    return [f"{min(rows)[0]:.3g} to {max(rows)[0]:.3g}", *np.median(rows, axis=0)]


if __name__ == "__main__":
    main()
