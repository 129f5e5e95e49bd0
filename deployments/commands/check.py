"""`grammargate check`: the report of /v1/grammars/check for schema files, with a tokenizer and no server."""

import asyncio
import json
import os
from argparse import Namespace
from pathlib import Path
from typing import Any, NoReturn

from admission.admit import admit
from admission.config import ConfigError, read_config, validated
from admission.errors import Reason, Refusal
from admission.limits import Limits
from admission.request import Constraint, ModelFacts, Route, Whitespace
from compile_tier.finish import Demand, FinishCheck, Reply
from compile_tier.planner import Examination, Order, Planner
from compile_tier.report import example, report, unchecked_in_fields
from compile_tier.spec import Budget, Caller, Kind, Spec
from compile_tier.vocabulary import Vocabulary
from deployments.garbage import importing
from deployments.settings import Settings

_CALLER = Caller("check")
_ANY_MODEL = {"model": ModelFacts(("model",), vocab_size=1, max_model_len=1, max_logprobs=0, end_token_ids=())}


def run(args: Namespace) -> int:
    """0 if every file would be served and every example passes, else 1."""
    limits = validated(Settings, read_config(args.settings) if args.settings else {}).limits
    return asyncio.run(_check_all(args, limits))


async def _check_all(args: Namespace, limits: Limits) -> int:
    planner, finish = Planner(), FinishCheck(_unneeded)
    try:
        vocabulary = _vocabulary(args.tokenizer)
        await planner.learn(vocabulary)
        digest, failed = vocabulary.digest(), False
        for name in args.files:
            try:
                source = _source(name, limits)
                spec = Spec(Kind.JSON, source, digest, Budget.of(limits), Whitespace(args.whitespace), not args.open)
                result = await _check(planner, finish, spec, args.example)
                passed = all(each["allowed"] and each["valid"] for each in result["examples"])
                failed |= not passed or (args.exact and not result["exact"])
            except Refusal as refusal:
                result, failed = {"error": {"code": refusal.reason.value, "message": refusal.message}}, True
            print(json.dumps({"file": name, **result}) if args.json else _readable(name, result, args.example))
        return int(failed)
    finally:
        planner.pool.close()
        finish.close()


def _vocabulary(name: str) -> Vocabulary:
    os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
    with importing():
        from deployments.engine.vocabulary import vocabulary_named

    try:
        return vocabulary_named(name)
    except (OSError, ValueError) as error:
        raise ConfigError(f"--tokenizer: cannot load {name}: {error}") from None


def _source(name: str, limits: Limits) -> str:
    try:
        with Path(name).open("rb") as file:
            content = file.read(limits.max_body_bytes + 1)
        if len(content) > limits.max_body_bytes:
            raise Refusal(Reason.GRAMMAR_TOO_LARGE, f"The file is larger than {limits.max_body_bytes:,} bytes.")
        schema = json.loads(content, parse_constant=_no_constant)
    except OSError as error:
        raise Refusal(Reason.NOT_FOUND, f"The file cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise Refusal(Reason.INVALID_JSON, f"The file is not JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise Refusal(Reason.GRAMMAR_INVALID, "The file does not hold a JSON object.")
    if ("schema" in schema and schema.keys() <= {"schema", "name", "strict", "description"}) or "json_schema" in schema:
        message = "The file holds a request's wrapper, which constrains nothing. Keep only what is under `schema`."
        raise Refusal(Reason.GRAMMAR_INVALID, message)
    admit(Route.CHECK, {"structured_outputs": {"json": schema}}, {}, limits, frozenset(), _ANY_MODEL)
    return json.dumps(schema)


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number that JSON has")


async def _check(planner: Planner, finish: FinishCheck, spec: Spec, texts: list[str]) -> dict[str, Any]:
    plan = (await planner.plan(Order(spec, _CALLER, settle=True))).open(spec.key())
    assert plan is not None
    program = plan.programs[0]
    allowed = await planner.examine(Examination(spec, _CALLER, program, texts)) if texts else []
    demand = Demand(Constraint(), spec, _CALLER, spec.budget)
    examples = [await example(finish, demand, Reply(text), passed) for text, passed in zip(texts, allowed, strict=True)]
    return report(program, unchecked_in_fields(program.form, spec, None), examples)


async def _unneeded(spec: Spec, caller: Caller, text: str) -> bool:
    raise AssertionError("a schema's text is checked by its validator")


def _readable(name: str, result: dict[str, Any], texts: list[str]) -> str:
    if error := result.get("error"):
        lines = [f"{name}: refused ({error['code']})", f"  {error['message']}"]
    else:
        cost, masks = result["cost"], "exact masks" if result["exact"] else "masks and a finish check"
        lines = [
            f"{name}: {masks}, on {result['path']}",
            f"  compiles in {cost['compile_ms']:g} ms; slowest mask {cost['mask_ms']:g} ms",
            *(
                f"  checked at the finish: {each['keyword']} at {each['pointer']}"
                for each in result["checked_at_finish"]
            ),
            *(
                f"  {'' if each['allowed'] else 'not '}allowed, {'' if each['valid'] else 'not '}valid: {text[:60]}"
                for text, each in zip(texts, result["examples"], strict=True)
            ),
        ]
    return "\n".join(line if line.isprintable() else repr(line)[1:-1] for line in lines)
