"""Sends damaged requests to a server of its own, and fails on a 5xx, a hang or a dead engine.

python -m benchmarks.fuzz [--seconds 300] [--seed 1] [--real]
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from admission.limits import Limits
from admission.request import ModelFacts, Route
from admission.rules import RULES
from benchmarks import costly
from benchmarks.load import client
from benchmarks.servers import MODEL, PACED, TOOLS, running, weightless_model
from tests.admission.cases import base_body, boundary_cases
from tests.e2e.asking import KINDS

_NUMBERS = [0, 1, -1, 2, 3, 20, 21, 128, 49151, 49152, 2**31, 2**63, -(2**63) - 1, 0.5, 1e-46, 1e39, float("nan")]
_WORDS = [
    *("type", "function", "name", "parameters", "strict", "format", "schema", "json", "regex", "choice", "content"),
    *("role", "user", "assistant", "tool", "system", "text", "input", "required", "auto", "none", "any", "object"),
    *("array", "string", "properties", "items", "enum", "$ref", "#", "tool_calls", "tool_use", "tool_result", "id"),
    *("function_call", "arguments", "begin", "end", "tag", "2", "true", "(", "\\", "{{", "\x00", "é", "<|im_end|>"),
]
_LENGTHS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def seeds():
    facts = ModelFacts(("model",), 49152, 8192, max_logprobs=20, end_token_ids=(2,))
    cases = [(route, case.at_bound) for case in boundary_cases(facts, Limits()) for route in case.routes]
    grammars = [*(fields for fields, _ in KINDS.values()), *(make(1) for make in costly.ORDINARY.values())]
    cases += [(route, fields) for route in (Route.CHAT, Route.CHECK, Route.RESPONSES) for fields in grammars * 5]
    return [(route, base_body(route) | fields) for route, fields in cases if len(json.dumps(fields)) < 2000]


def any_value(rng, depth=2):
    match rng.randrange(5 if depth else 3):
        case 0:
            return rng.choice([None, True, False, ""])
        case 1:
            return rng.choice(_NUMBERS)
        case 2:
            return rng.choice(_WORDS)
        case 3:
            return [any_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    return {rng.choice(_WORDS): any_value(rng, depth - 1) for _ in range(rng.randrange(3))}


def damaged(rng, value):
    if not value or not isinstance(value, dict | list) or rng.random() < 0.2:
        return any_value(rng)
    copy, key = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy[key] = damaged(rng, value[key])
    return copy


def request(rng, cases):
    route, body = rng.choice(cases)
    body = body | {"stream": rng.random() < 0.3} | rng.choice([{}, rng.choice(cases)[1] | body])
    name = rng.choice(rng.choice([list(body), list(RULES)]))
    # A long reply is no fault, and would look like a hang.
    return route, body | {name: damaged(rng, body.get(name))} | {each: body[each] for each in _LENGTHS if each in body}


async def fuzz(server, rng, seconds):
    statuses, cases, end = Counter(), seeds(), time.monotonic() + seconds

    async def caller():
        while time.monotonic() < end:
            route, body = request(rng, cases)
            status = (await ask(json.dumps(body).encode(), route)).status
            statuses[status] += 1
            if not 200 <= status < 500:
                print(status, route, json.dumps(body), flush=True)

    async with client(server) as ask:
        await asyncio.gather(*(caller() for _ in range(8)))
    return statuses


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--real", action="store_true", help="use the real model and sampler")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        served = [MODEL] if args.real else [weightless_model(Path(folder, "model")), *PACED]
        with running("grammargate", *served, *TOOLS, env={"STEP_MS": "1"}) as server:
            engines = server.processes("EngineCore")
            statuses = asyncio.run(fuzz(server, random.Random(args.seed), args.seconds))
            lived = server.processes("EngineCore") == engines
    print(f"{statuses.total()} requests: {dict(sorted(statuses.items()))}. The engine {'lived' if lived else 'died'}.")
    return int(not lived or any(not 200 <= status < 500 for status in statuses))


if __name__ == "__main__":
    sys.exit(main())
