"""What a well-behaved tenant keeps while its neighbour sends costly grammars, on a simulated GPU.

python -m benchmarks.isolation [--servers grammargate ...] [--seconds 15] [--plot FILE]
"""

import argparse
import asyncio
import itertools
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from benchmarks import costly
from benchmarks.load import NAMED, PEERS, callers, chat, client, rate, report_schema, under
from benchmarks.servers import PACED, TOOLS, running, weightless_model
from benchmarks.tables import percentile, print_table

_salts = itertools.count(1)
_EVERY_KIND = [costly.SLOW_TO_PARSE, costly.SLOW_TO_COMPILE, costly.SLOW_TO_MASK, costly.LATE]


class Neighbour(NamedTuple):
    kinds: list  # each is sent from `connections` of its own
    connections: int = 2
    tokens: int = 32
    greedy: bool = True  # one request in three has temperature 0, and so also waits for XGrammar
    own_key: bool = True


NEIGHBOURS = {
    "Slow to parse": Neighbour([costly.SLOW_TO_PARSE]),
    "Slow to compile": Neighbour([costly.SLOW_TO_COMPILE]),
    "Slow to mask": Neighbour([costly.SLOW_TO_MASK]),
    "All new, 32 connections": Neighbour([costly.ORDINARY], connections=32, greedy=False),
    "Every kind at once": Neighbour([*_EVERY_KIND, {"delayed": costly.delayed_ambiguity}], tokens=500),
    "Every kind, on one key": Neighbour(
        [*_EVERY_KIND, {"delayed": costly.delayed_ambiguity}], tokens=500, own_key=False
    ),
}


class Outcome(NamedTuple):
    rate: float
    first_ms: float
    gap_ms: float
    neighbour: Counter


async def measure(server, neighbour, seconds, key="good"):
    turns = itertools.count()

    async def bother(cases):
        async with client(server, key if neighbour.own_key else "good") as ask:
            cycle = itertools.cycle(cases.values())

            async def call():
                salt = next(_salts)
                temperature = 0 if neighbour.greedy and salt % 3 == 0 else 1
                result = await ask(chat(next(cycle)(salt), neighbour.tokens, temperature=temperature))
                statuses[result.status] += 1
                if result.status == 429:  # far sooner than Retry-After asks
                    await asyncio.sleep(0.05)
                return result

            async with callers(neighbour.connections, call):
                await asyncio.Future()

    async with client(server, "good") as ask:

        def call():
            return ask(chat(under(report_schema(0 if next(turns) % 4 else next(_salts)))))

        statuses = Counter()
        async with callers(4, call) as results:
            await asyncio.sleep(1.5)
            others = [asyncio.create_task(bother(cases)) for cases in neighbour.kinds]
            start = time.perf_counter()
            await asyncio.sleep(seconds + 1)
            for each in others:
                each.cancel()
            await asyncio.gather(*others, return_exceptions=True)
    served = [each for each in results if each.status == 200 and each.arrivals[-1] > start]
    firsts, gaps = [each.first_ms for each in served], [gap for each in served for gap in each.gaps_ms]
    return Outcome(rate(results, start, start + seconds), percentile(firsts, 99), percentile(gaps, 99), statuses)


def outcomes(kind, model, names, seconds):
    """The quiet outcome and each neighbour's. Stock's default may never recover, so it is started anew each time."""
    keys = {name: f"neighbour{index}" for index, name in enumerate(names)}  # so that each starts with no debts
    flags = [*PACED, *TOOLS, *NAMED, "--async-scheduling", "--api-key", "good", *keys.values()]
    found = {}
    for batch in [[name] for name in names] if kind == "stock" else [names]:
        with running(kind, model, *flags, key="good") as server:
            asyncio.run(measure(server, Neighbour([]), 1))
            if not found:
                found["None"] = asyncio.run(measure(server, Neighbour([]), seconds))
            for name in batch:
                found[name] = asyncio.run(measure(server, NEIGHBOURS[name], seconds, keys[name]))
    return found


def quiet_rate(results):
    """The simulated GPU sets it for every server alike. Taking the best keeps a hiccup from flattering one."""
    return max(found["None"].rate for found in results.values())


def plot(results, path):
    from matplotlib.figure import Figure

    axes = Figure(figsize=(8, 4), layout="constrained").subplots()
    for index, (kind, found) in enumerate(results.items()):
        names = list(found)[1:]
        kept = [100 * found[name].rate / quiet_rate(results) for name in names]
        bars = axes.barh([row + 0.27 * (index - 1) for row in range(len(names))], kept, 0.27, label=kind)
        axes.bar_label(bars, fmt="%.0f%%", padding=2, fontsize=8)
        axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.set(xlabel="The good tenant's request rate, as a share of the quiet rate (%)", xlim=(0, 110))
    axes.figure.legend(loc="outside upper center", ncols=3, frameon=False)
    axes.figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--servers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--neighbours", nargs="+", choices=NEIGHBOURS, default=list(NEIGHBOURS))
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--plot", metavar="FILE")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = weightless_model(Path(folder, "model"))
        results = {kind: outcomes(kind, model, args.neighbours, args.seconds) for kind in args.servers}
    columns = ["Neighbour", "Server", "Requests/s", "Kept", "First token p99, ms", "Gap p99, ms", "Neighbour's replies"]
    rows = []
    for name in ["None", *args.neighbours]:
        for kind, found in results.items():
            each = found[name]
            replies = ", ".join(f"{count} x {status}" for status, count in sorted(each.neighbour.items()))
            rows.append([name, kind, each.rate, f"{each.rate / quiet_rate(results):.0%}", *each[1:3], replies])
    print_table(columns, rows)
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
