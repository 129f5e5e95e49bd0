"""The CPU time from a new schema to its first mask, beside llguidance on the schema as it was written.

python -m benchmarks.schema_speed MASKBENCH/data [--part held-out] [--every 1]

Objects are closed and JSON is on one line, as by default. Each schema is timed once, in one warm process.
"""

import gc
import json
import time
from collections import defaultdict
from contextlib import suppress

import numpy as np

from admission.errors import Refusal
from admission.request import Whitespace
from benchmarks.samples import files, part_parser
from benchmarks.tables import print_table
from compile_tier.grammars.engines import Engines
from compile_tier.grammars.matchers import EngineError
from compile_tier.plan import Form
from compile_tier.schemas.schema import Schema
from compile_tier.spec import Kind
from deployments.engine.vocabulary import vocabulary_named


def main() -> None:
    args = part_parser(__doc__).parse_args()
    engines = Engines(vocabulary_named(args.tokenizer))
    gc.freeze()  # as in a compile worker

    def build(body: str) -> float:
        start = time.process_time()
        engines.load_llguidance(Form(Kind.LARK, f"start: {body}"))
        return time.process_time() - start

    times: dict[str, list[float]] = defaultdict(list)
    for path in files(args.data, args.part)[:: args.every]:
        source = json.loads(path.read_text())["schema"]
        with suppress(Refusal, EngineError, RecursionError):
            start = time.process_time()
            body = Schema(source, closed=True, whitespace=Whitespace.SPACED).lark
            times["Rewrite"].append(rewrite := time.process_time() - start)
            times["Rewrite, build and first mask"].append(rewrite + build(body))
        with suppress(EngineError):
            times["llguidance alone, where it takes the schema"].append(build(f"%json {json.dumps(source)}"))

    rows = [[name, len(each), *1e3 * np.percentile(each, [50, 90, 99, 100])] for name, each in times.items()]
    print_table(["CPU ms", "Schemas", "p50", "p90", "p99", "Most"], rows)


if __name__ == "__main__":
    main()
