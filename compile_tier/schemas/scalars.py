"""Numbers and listed values, written so that engines that compute in floating point get them right."""

from math import inf, nextafter
from typing import Any

from compile_tier.schemas.shapes import Choice, Number, Unchecked, causes

Json = dict[str, Any]

_LARGEST = 10**18  # engines spell ranges out in 64-bit integers
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


def choice(shape: Choice, unchecked: set[Unchecked]) -> list[Json]:
    if shape.kind == "null" or (shape.kind == "boolean" and len(shape.values) == 2):
        return [{"type": shape.kind}]
    if shape.kind != "number":
        return [{"type": shape.kind, "enum": list(shape.values)}]
    if any(abs(value) > 2**53 for value in shape.values):
        unchecked.update(causes(shape, "enum", "const", "multipleOf"))
        return [{"type": "number"}]
    values = [value if value % 1 else int(value) for value in shape.values]
    return [{"type": "number" if any(value % 1 for value in values) else "integer", "enum": values}]


def interval(shape: Number, unchecked: set[Unchecked]) -> Json:
    """The type and the bounds, without the step. A bound that is too large to spell is drawn in."""
    is_whole = bool(shape.step and shape.step.denominator == 1)
    schema: Json = {"type": "integer" if is_whole else "number"}
    (low, above), (high, under) = shape.low, shape.high
    if low == -inf and high == inf:
        return schema
    if is_whole:
        (low, high), above, under = Number(shape.low, shape.high).multiples(), False, False
    inner_low, inner_high = _drawn_in(low), -_drawn_in(-high)
    if low >= _LARGEST or high <= -_LARGEST or inner_low > inner_high:
        unchecked.update(causes(shape, *_BOUNDS))
        return schema
    if low != -inf:
        schema["exclusiveMinimum" if above else "minimum"] = inner_low
    if high != inf:
        schema["exclusiveMaximum" if under else "maximum"] = inner_high
    return schema


def _drawn_in(low: float) -> float:
    if low == -inf or abs(low) <= 2**53:
        return low
    low = min(max(low, -_LARGEST), _LARGEST)
    return int(float(low) if float(low) >= low else nextafter(float(low), inf))
