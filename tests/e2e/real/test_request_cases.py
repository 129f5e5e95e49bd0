"""Requests that other servers got wrong: model-written from public bug reports, or recorded from real SDKs."""

import json
import re
from pathlib import Path
from typing import Any

import httpx
import jsonschema
import pytest

from benchmarks.servers import MODEL

Json = dict[str, Any]
CASES = [json.loads(line) for line in Path(__file__).with_name("requests.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=[case["id"] for case in CASES])
def test_the_case_has_its_right_outcome(server, case):
    outcome, why = judge(case, server.http.post(case["path"], json={"model": MODEL, **case["body"]}))
    assert outcome != "WRONG", why


def schema_fault(text: str, schema: Json) -> str | None:
    """Why `text` is not an instance of `schema`, if it is not."""
    try:
        value = json.loads(text)
    except ValueError as error:
        return f"not JSON ({error}): {text[:80]!r}"
    dialect = jsonschema.validators.validator_for(schema)
    if "$schema" not in schema and '"items": [' in json.dumps(schema):
        dialect = jsonschema.Draft7Validator
    validator = dialect(schema, format_checker=dialect.FORMAT_CHECKER)
    fault = next(validator.iter_errors(value), None)
    return fault and f"breaks the schema ({fault.message[:80]}): {text[:80]!r}"


def output_fault(case: Json, choice: Json) -> str | None:
    """Why a finished choice breaks the constraint that its request set, if it does."""
    body, message = case["body"], choice.get("message", {})
    text = choice.get("text") or message.get("content") or ""
    if body.get("tool_choice") not in (None, "auto", "none"):
        schemas = {t["function"]["name"]: t["function"].get("parameters", {}) for t in body["tools"]}
        calls = [call["function"] for call in message.get("tool_calls") or []]
        faults = (schema_fault(c["arguments"], schemas[c["name"]]) for c in calls)
        return next(filter(None, faults), None) if calls else "no tool call"
    legacy = {key.removeprefix("guided_"): value for key, value in body.items() if key.startswith("guided_")}
    asked, form = legacy | body.get("structured_outputs", {}), body.get("response_format", {})
    if asked.get("disable_any_whitespace") and "\n" in text:
        return f"not compact: {text[:80]!r}"
    if "choice" in asked:
        return None if text in asked["choice"] else f"not one of the choices: {text[:80]!r}"
    if (pattern := case["expect"].get("matches", asked.get("regex"))) is not None:
        return None if re.fullmatch(pattern, text) else f"no match: {text[:80]!r}"
    if form.get("type") == "json_object":
        return schema_fault(text, {"type": "object"})
    schema = asked.get("json") or form.get("json_schema", {}).get("schema")
    return schema_fault(text, json.loads(schema) if isinstance(schema, str) else schema) if schema else None


def choices_of(reply: httpx.Response) -> list[Json]:
    """A reply's choices; a streamed chat reply is joined into one."""
    if not reply.headers["content-type"].startswith("text/event-stream"):
        return reply.json()["choices"]
    events = [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: {")]
    deltas = [event["choices"][0] for event in events if event.get("choices")]
    content = "".join(d["delta"].get("content") or "" for d in deltas)
    return [{"message": {"content": content}, "finish_reason": deltas[-1]["finish_reason"] if deltas else None}]


def judge(case: Json, reply: httpx.Response) -> tuple[str, str]:
    """The outcome (served, cut-short, refused or WRONG) and the reason for a WRONG."""
    expect, status = case["expect"], reply.status_code
    if status != 200:
        if not 400 <= status < 500 or expect.get("status") == 200:
            return "WRONG", f"status {status}: {reply.text[:140]}"
        param = reply.json().get("error", {}).get("param")
        if "param" in expect and not str(param).startswith(expect["param"]):
            return "WRONG", f"refused, but param is {param!r}, not {expect['param']!r}"
        return "refused", ""
    if expect.get("status") == 400:
        return "WRONG", "served, but must be refused"
    choice, *others = choices_of(reply)
    finished = choice["finish_reason"] != "length"
    if expect.get("finishes", finished) != finished:
        return "WRONG", f"finish_reason is {choice['finish_reason']!r}"
    if not finished:
        content = choice.get("text") or choice["message"].get("content") or ""
        if "guided_json" in case["body"] and not content.lstrip().startswith("{"):
            return "WRONG", f"the constraint was ignored: {content[:60]!r}"
        return "cut-short", ""
    faults = (output_fault(case, c) for c in (choice, *others) if c["finish_reason"] != "length")
    fault = next(filter(None, faults), None)
    return ("WRONG", fault) if fault else ("served", "")
