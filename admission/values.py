"""Checks of single values. Each returns the value as it is forwarded.

Coercions are pydantic's own, so that what vLLM accepts ("2", 2.0, "true") is accepted here.
"""

import math
from typing import Any

import msgspec
from pydantic import TypeAdapter, ValidationError

from admission.errors import invalid, too_many
from admission.scope import Scope

INT32_MAX, INT64_MAX = 2**31 - 1, 2**63 - 1

_INT, _FLOAT, _BOOL = TypeAdapter(int), TypeAdapter(float), TypeAdapter(bool)


def _coerced(adapter: TypeAdapter[Any], value: object) -> Any:
    try:
        return adapter.validate_python(value)
    except ValidationError:
        return None


def integer(value: object, param: str, low: int, high: int, note: str = "") -> int:
    result: int | None = value if type(value) is int else _coerced(_INT, value)
    if result is None or not low <= result <= high:
        raise invalid(param, f"an integer from {low} to {high}{note}", value)
    return result


def number(value: object, param: str, low: float = -math.inf, high: float = math.inf) -> float:
    result: float | None = value if type(value) is float else _coerced(_FLOAT, value)
    if result is None or not math.isfinite(result) or not low <= result <= high:
        expected = "a finite number" if math.isinf(high) else f"a number from {low:g} to {high:g}"
        raise invalid(param, expected, value)
    return result


def flag(value: object, param: str) -> bool:
    result: bool | None = value if type(value) is bool else _coerced(_BOOL, value)
    if result is None:
        raise invalid(param, "true or false", value)
    return result


def string(value: object, param: str) -> str:
    if not isinstance(value, str):
        raise invalid(param, "a string", value)
    return value


def mapping(value: object, param: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise invalid(param, "an object", value)
    return value


def array(value: object, param: str) -> list[Any]:
    if not isinstance(value, list):
        raise invalid(param, "a list", value)
    return value


def size_of(value: object) -> int:
    """UTF-8 bytes of a string itself, or of anything else as compact JSON."""
    return len(value.encode() if isinstance(value, str) else msgspec.json.encode(value))


def sized(value: Any, param: str, scope: Scope, limit: str) -> Any:
    """`limit` is the name of a field of `Limits`."""
    size, most = size_of(value), getattr(scope.limits, limit)
    if size > most:
        raise too_many(param, size, "bytes", most, limit)
    return value


def name(value: object, param: str, scope: Scope) -> str:
    result: str = sized(string(value, param), param, scope, "max_name_bytes")
    return result


def token_ids(value: object, param: str, scope: Scope) -> list[int]:
    ids, last = array(value, param), scope.facts.vocab_size - 1
    if not ids or (set(map(type, ids)) == {int} and min(ids) >= 0 and max(ids) <= last):
        return ids
    return [token_id(each, param, scope) for each in ids]


def token_id(value: object, param: str, scope: Scope) -> int:
    result: int | None = value if type(value) is int else _coerced(_INT, value)
    if result is None or not 0 <= result < scope.facts.vocab_size:
        raise invalid(param, f"made of token ids from 0 to {scope.facts.vocab_size - 1}", value)
    return result
