"""Requests a second on a known schema, with CPU time and memory by process, and the time to start.

python -m benchmarks.throughput [--servers grammargate ...] [--vocabulary 49k] [--streams 4 64 256]
"""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path

import orjson

from admission.limits import MIB
from benchmarks.load import NAMED, PEERS, callers, chat, client, print_table, rate, report_schema, under
from benchmarks.servers import PACED, running, weightless_model

_ROLES = ["proxy", "ingress", "frontend", "engine", "cache", "compile", "checks", "ray"]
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
    return [served, *(1e3 * used[role] / served / (end - start) for role in _ROLES)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--servers", nargs="+", choices=[*PEERS, "serve-run"], default=PEERS)
    parser.add_argument("--vocabulary", choices=["49k", "131k"], default="49k")
    parser.add_argument("--streams", nargs="+", type=int, default=[4, 64, 256])
    parser.add_argument("--seconds", type=float, default=8)
    args = parser.parse_args()
    rates, sizes = [], []
    with tempfile.TemporaryDirectory() as folder:
        model = weightless_model(Path(folder, "model"), args.vocabulary)
        for kind in args.servers:
            start = time.monotonic()
            with running(kind, model, *PACED, *NAMED, "--async-scheduling") as server:
                server.http.post("/v1/chat/completions", json=_REQUEST | {"max_tokens": 1}).raise_for_status()
                started = time.monotonic() - start
                rates += [[count, kind, *asyncio.run(measure(server, count, args.seconds))] for count in args.streams]
                memory = server.by_role(lambda process: process.memory_full_info().pss / MIB)
                sizes.append([kind, started, memory.total(), *(memory[role] for role in _ROLES)])
    rates.sort(key=lambda row: row[0])
    print_table(["Streams", "Server", "Requests/s", f"CPU ms a request: {_ROLES[0]}", *_ROLES[1:]], rates)
    print_table(["Server", "To first reply, s", "Memory (PSS), MiB", *_ROLES], sizes)


if __name__ == "__main__":
    main()
