"""For how many real schemas the masks are right on every example, beside the peers.

python -m benchmarks.schema_coverage MASKBENCH/data [--part held-out] [--every 1]

The data is `maskbench/data` of guidance-ai/jsonschemabench. Objects are open.
"""

import asyncio
import json
import math
from collections import Counter, defaultdict
from typing import Any

import llguidance
import xgrammar

from admission.errors import Refusal
from admission.limits import Limits
from benchmarks.samples import files, part_parser
from compile_tier.planner import Examination, Order, Planner
from compile_tier.schemas.validator import Validator
from compile_tier.spec import Budget, Caller, Kind, Spec
from compile_tier.workers.pool import Job, Lane, Pool, TooCostly

BUDGET, CALLER = Budget.of(Limits()), Caller("benchmark")
ONE_WORKER = (Lane(cpu_s=math.inf, workers=1, niceness=0, queue=1),)

Verdicts = list[bool] | None  # whether each text is allowed; None if the schema is refused


class Product:
    """The planner's settled plan, and the very masks that generation uses."""

    def __init__(self, tokenizer: str) -> None:
        from deployments.engine.vocabulary import vocabulary_named  # imports vLLM, which workers must not

        self._vocabulary = vocabulary_named(tokenizer)
        self._digest = self._vocabulary.digest()
        self._planner = Planner()
        self.plans: Counter[str] = Counter()

    async def __aenter__(self) -> "Product":
        await self._planner.learn(self._vocabulary)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._planner.pool.close()

    async def allowed(self, schema: Any, texts: list[str], closed: bool = False) -> Verdicts:
        spec = Spec(Kind.JSON, json.dumps(schema), self._digest, BUDGET, closed=closed)
        try:
            plan = (await self._planner.plan(Order(spec, CALLER, settle=True))).open(spec.key())
            assert plan
            program = plan.programs[0]
            self.plans.update([program.path.engine, "inexact" if program.form.unchecked else "exact"])
            return await self._planner.examine(Examination(spec, CALLER, program, texts))
        except Refusal:
            return None


class _Bytes:
    """What a peer admits does not depend on its vocabulary, so peers get the cheapest."""

    eos_token_id, bos_token_id, special_token_ids = 256, None, (256,)
    tokens = (*(bytes([byte]) for byte in range(256)), b"\xff<end>")

    def __call__(self, text: bytes) -> list[int]:
        return list(text)


def xgrammar_allows(schema: str, texts: list[bytes], strict: bool) -> Verdicts:
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([b"<end>"], stop_token_ids=[0]), max_threads=1)
    try:
        compiled = compiler.compile_json_schema(schema, strict_mode=strict)
    except (RuntimeError, ValueError):
        return None
    matchers = (xgrammar.GrammarMatcher(compiled) for _ in texts)
    return [each.accept_string(text) and each.is_completed() for each, text in zip(matchers, texts, strict=True)]


def llguidance_allows(schema: str, texts: list[bytes]) -> Verdicts:
    tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(_Bytes()))
    try:
        start = llguidance.LLMatcher(tokenizer, llguidance.LLMatcher.grammar_from_json_schema(schema), log_level=0)
    except ValueError:
        return None
    if start.is_error():
        return None
    pairs = ((start.deep_copy(), text) for text in texts)
    return [each.try_consume_tokens(list(text)) == len(text) and each.is_accepting() for each, text in pairs]


async def peers(pool: Pool, schema: Any, texts: list[str]) -> dict[str, Verdicts]:
    from vllm.v1.structured_output.backend_xgrammar import has_xgrammar_unsupported_json_features

    async def run(function: str, *options: object) -> Verdicts:
        args = (json.dumps(schema), [text.encode(errors="replace") for text in texts], *options)
        job = Job(function, args, CALLER, BUDGET.compile_seconds, BUDGET.compile_memory_bytes)
        try:
            verdicts: Verdicts = await pool.run(job)
        except (TooCostly, Refusal):
            return None
        return verdicts

    guided, opened = await run("llguidance_allows"), await run("xgrammar_allows", False)
    strict = None if has_xgrammar_unsupported_json_features(schema) else await run("xgrammar_allows", True)
    return {
        "vLLM's default rule": guided if strict is None else strict,
        "XGrammar": opened,
        "llguidance": guided,
        "llguidance, else XGrammar": opened if guided is None else guided,
    }


def score(allowed: Verdicts, labels: list[bool], passes: list[bool]) -> list[str]:
    """The columns that one schema counts in. `passes` is what the finish check says, where there is one."""
    if allowed is None:
        return ["refused"]
    rows = list(zip(allowed, labels, passes, strict=True))
    columns = {
        "every example right": allowed == labels,
        "blocks a valid one": any(label and not let for let, label, _ in rows),
        "allows an invalid one": any(let and not label for let, label, _ in rows),
        "returns an invalid one": any(let and passed and not label for let, label, passed in rows),
    }
    return [column for column, counts in columns.items() if counts]


async def main() -> None:
    parser = part_parser(__doc__)
    parser.add_argument("--verbose", action="store_true", help="name the schemas that grammargate gets wrong")
    args = parser.parse_args()

    table: dict[str, Counter[str]] = defaultdict(Counter)
    pool, total = Pool("peers", "benchmarks.schema_coverage", ONE_WORKER), 0
    async with Product(args.tokenizer) as product:
        for path in files(args.data, args.part)[:: args.every]:
            case = json.loads(path.read_text())
            if not (examples := case.get("tests")):
                continue
            total += 1
            schema, labels = case["schema"], [example["valid"] for example in examples]
            texts = [json.dumps(example["data"], ensure_ascii=False) for example in examples]
            allowed = await product.allowed(schema, texts)
            passes = [] if allowed is None else [not each for each in map(Validator(schema).check, texts)]
            table["grammargate"].update(columns := score(allowed, labels, passes))
            if args.verbose and allowed != labels:
                print(path.name, columns, flush=True)
            for name, verdicts in (await peers(pool, schema, texts)).items():
                table[name].update(score(verdicts, labels, [True] * len(texts)))
    pool.close()

    columns = [
        "every example right",
        "refused",
        "blocks a valid one",
        "allows an invalid one",
        "returns an invalid one",
    ]
    print(f"| {total} schemas |", " | ".join(map(str.capitalize, columns)), "|")
    print("| --- " * (len(columns) + 1) + "|")
    for name, counts in table.items():
        print(f"| {name} |", " | ".join(f"{counts[each]} ({counts[each] / total:.1%})" for each in columns), "|")
    print("\ngrammargate's plans:", dict(product.plans))


if __name__ == "__main__":
    asyncio.run(main())
