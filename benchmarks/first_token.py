"""The wait that a new schema adds to the first token, on real schemas and a simulated GPU.

python -m benchmarks.first_token MASKBENCH/data [--vocabulary 131k] [--count 300]
"""

import asyncio
import json
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import fmean, median

from benchmarks.load import NAME, NAMED, chat, client, report_schema, under
from benchmarks.samples import in_time, real_schemas, sample_parser, without_stalls
from benchmarks.servers import PACED, running, weightless_model
from benchmarks.tables import percentile, print_table

_OTHER = "other"  # a second model with the same vocabulary, so that a request can choose its replica


async def measure(server, schemas, replicas):
    async with client(server) as ask:

        async def sweep(model=NAME):
            results = [await in_time(ask(chat(under(schema), 1, model=model)), schema) for schema in schemas]
            await asyncio.to_thread(server.wait_until_idle)
            return results

        for model in replicas:
            for salt in range(20):
                await ask(chat(under(report_schema(salt % 10)), 1, model=model))
        plain = [(await ask(chat(tokens=1))).first_ms for _ in range(100)]
        new, _, known, again = [await sweep() for _ in range(4)]
        elsewhere = await sweep(_OTHER) if _OTHER in replicas else new
    rows = [row for row in zip(new, elsewhere, known, again, strict=True) if {each.status for each in row} == {200}]
    repeats = [min(row[2].first_ms, row[3].first_ms) for row in rows]
    waits = [[row[which].first_ms - repeat for row, repeat in zip(rows, repeats, strict=True)] for which in (0, 1)]
    paths = Counter(row[3].path for row in rows)
    return [
        len(rows),
        median(plain),
        median(row[3].first_ms for row in rows),
        fmean(waits[0]),
        median(waits[0]),
        percentile(waits[0], 99),
        percentile([row[0].first_ms for row in rows], 99),
        fmean(waits[1]),
        f"{paths['xgrammar_artifact'] / len(rows):.0%}" if _OTHER in replicas else "",
    ]


def main():
    parser = sample_parser(__doc__, count=300)
    args = parser.parse_args()
    schemas, rows = real_schemas(args.data, args.count, args.skip), []
    with tempfile.TemporaryDirectory() as folder:
        model = weightless_model(Path(folder, "model"), args.vocabulary)
        settings = Path(folder, "settings.json")
        settings.write_text(json.dumps({"models": [{"flags": [str(model), NAMED[0], n]} for n in (NAME, _OTHER)]}))

        def run(kind, schemas):
            ours = kind == "grammargate"
            served = [f"--settings={settings}"] if ours else [model, *NAMED]
            with running(kind, *served, *PACED, "--async-scheduling") as server:
                return asyncio.run(measure(server, schemas, [NAME, _OTHER] if ours else [NAME]))

        for kind in args.servers:
            row, stalls = without_stalls(partial(run, kind), schemas)
            rows.append([kind, stalls, *row])
    columns = ["Stalled", "Served", "No schema", "Known", "New: mean wait", "p50", "p99", "First token p99"]
    columns += ["From another replica: mean wait", "On artifacts"]
    print_table([f"{len(schemas)} schemas, {args.vocabulary}, ms", *columns], rows)


if __name__ == "__main__":
    main()
