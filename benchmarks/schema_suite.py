"""The JSON Schema Test Suite, through the masks and the finish check.

python -m benchmarks.schema_suite JSON-SCHEMA-TEST-SUITE/tests

Exits 1 if an invalid instance is both allowed and valid.
"""

import argparse
import asyncio
import json
import sys
from collections import Counter
from pathlib import Path

from admission.errors import Refusal
from benchmarks.schema_coverage import Product
from benchmarks.servers import MODEL
from compile_tier.schemas.validator import Validator

DIALECTS = {
    "draft7": "http://json-schema.org/draft-07/schema#",
    "draft2020-12": "https://json-schema.org/draft/2020-12/schema",
}
COLUMNS = ["valid", "allowed and passed", "invalid", "stopped by masks", "stopped at the finish", "returned", "remote"]


async def run(product: Product, folder: Path, verbose: bool) -> Counter[str]:
    counts: Counter[str] = Counter()
    for path in sorted([*folder.glob("*.json"), *folder.glob("optional/format/*.json")]):
        for group in json.loads(path.read_text()):
            schema, tests = group["schema"], group["tests"]
            if isinstance(schema, dict):
                schema = {"$schema": DIALECTS[folder.name]} | schema
            try:
                validator = Validator(schema)
            except Refusal as refusal:
                if "never fetched" in refusal.message:
                    counts["remote"] += len(tests)
                    continue
                validator = Validator(False)
            texts = [json.dumps(test["data"], ensure_ascii=False) for test in tests]
            allowed = await product.allowed(schema, texts) or [False] * len(texts)
            for test, text, let in zip(tests, texts, allowed, strict=True):
                passed = let and validator.check(text) is None
                if test["valid"]:
                    outcome = "allowed and passed" if passed else "missed"
                else:
                    outcome = "returned" if passed else "stopped at the finish" if let else "stopped by masks"
                counts.update(["valid" if test["valid"] else "invalid", outcome])
                if outcome == "returned" or (verbose and outcome == "missed"):
                    print(f"{outcome}: {folder.name}/{path.stem}: {group['description']}: {text[:60]!a}")
    return counts


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tests", type=Path)
    parser.add_argument("--tokenizer", default=MODEL)
    parser.add_argument("--verbose", action="store_true", help="name the valid instances that are turned away")
    args = parser.parse_args()
    async with Product(args.tokenizer) as product:
        table = {draft: await run(product, args.tests / draft, args.verbose) for draft in DIALECTS}
    print("| Instances |", " | ".join(map(str.capitalize, COLUMNS)), "|")
    print("| --- " * (len(COLUMNS) + 1) + "|")
    for draft, counts in table.items():
        print(f"| {draft} |", " | ".join(str(counts[column]) for column in COLUMNS), "|")
    return int(any(counts["returned"] for counts in table.values()))


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
