"""What a caller learns from checking a grammar."""

from collections.abc import Callable
from typing import Any

from admission.errors import Reason, Refusal
from compile_tier.finish import Demand, FinishCheck, Reply
from compile_tier.plan import Program


async def example(finish: FinishCheck, demand: Demand, reply: Reply, allowed: bool) -> dict[str, Any]:
    try:
        await finish.require(demand, reply)
    except Refusal as refusal:
        if refusal.reason not in (Reason.CONSTRAINT_VIOLATED, Reason.CHECK_TOO_COSTLY):
            raise
        return {"allowed": allowed, "valid": False}
    return {"allowed": allowed, "valid": True}


def report(
    program: Program, locate: Callable[[str], tuple[str | None, str]], examples: list[dict[str, Any]]
) -> dict[str, Any]:
    """`locate` gives, for a pointer into the grammar, the caller's field and the pointer within that field."""
    unchecked = dict.fromkeys((*locate(pointer), keyword) for pointer, keyword in program.form.unchecked)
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
        "checked_at_finish": [dict(zip(("param", "pointer", "keyword"), each, strict=True)) for each in unchecked],
        "examples": examples,
    }
