"""What a caller learns from checking a grammar."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from admission.errors import Reason, Refusal
from admission.request import Tool
from compile_tier.finish import Demand, FinishCheck, Reply
from compile_tier.plan import Form, Program
from compile_tier.schemas.references import below
from compile_tier.spec import Kind, Spec


class AtFinish(NamedTuple):
    """A keyword that is left to the finish check."""

    param: str | None
    pointer: str  # within that field
    keyword: str


async def example(finish: FinishCheck, demand: Demand, reply: Reply, allowed: bool) -> dict[str, Any]:
    try:
        await finish.require(demand, reply)
    except Refusal as refusal:
        if refusal.reason not in (Reason.CONSTRAINT_VIOLATED, Reason.CHECK_TOO_COSTLY):
            raise
        return {"allowed": allowed, "valid": False}
    return {"allowed": allowed, "valid": True}


def report(program: Program, unchecked: list[AtFinish], examples: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "object": "grammar.check",
        "engine": program.path.engine,
        "path": program.path.value,
        "cost": {
            "compile_ms": round(program.compile_ms, 2),
            "mask_ms": round(program.mask_ms, 3),
            "memory_bytes": program.memory_bytes,
        },
        "exact": not unchecked,
        "checked_at_finish": [each._asdict() for each in unchecked],
        "examples": examples,
    }


def unchecked_in_fields(form: Form, spec: Spec, param: str | None, tools: Sequence[Tool] = ()) -> list[AtFinish]:
    """Each keyword's place in what the caller sent, even if vLLM built the grammar from several tools."""
    schemas = {tool.param: _bare(json.loads(tool.parameters)) for tool in tools if tool.parameters and spec.from_tools}
    source = json.loads(spec.source) if schemas and spec.kind in (Kind.JSON, Kind.TAG) else None
    by_keys: defaultdict[frozenset[str], dict[str, Any]] = defaultdict(dict)
    for field, schema in schemas.items():
        by_keys[frozenset(schema)][field] = schema
    places = dict(_places(source, "", by_keys))
    found = []
    for pointer, keyword in form.unchecked:
        place = next((place for place in places if f"{pointer}/".startswith(f"{place}/")), "")
        fields: Sequence[str | None] = places.get(place) or [param]
        found += [AtFinish(field, pointer.removeprefix(place), keyword) for field in fields]
    masked = {field for fields in places.values() for field in fields}
    found += [AtFinish(field, "", "parameters") for field, schema in schemas.items() if schema and field not in masked]
    return list(dict.fromkeys(found))


def _places(node: Any, pointer: str, by_keys: dict[frozenset[str], dict[str, Any]]) -> Iterator[tuple[str, list[str]]]:
    """The pointer of each tool's schema under `node`, with the fields that hold that schema."""
    if isinstance(node, dict):
        bare = _bare(node)
        if fields := [field for field, schema in by_keys.get(frozenset(bare), {}).items() if schema == bare]:
            yield pointer, fields
            return
    for key, child in node.items() if isinstance(node, dict) else enumerate(node or ()):
        if isinstance(child, dict | list):
            yield from _places(child, below(pointer, key), by_keys)


def _bare(schema: dict[str, Any]) -> dict[str, Any]:
    """Without what a replica adds to a tool's parameters."""
    return {key: value for key, value in schema.items() if key not in ("$id", "type")}
