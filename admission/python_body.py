"""Writes a Python caller's body as JSON, so that it meets the same rules as any other."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec

from admission.body import body_too_large, not_finite, not_unicode, too_many_values
from admission.errors import Reason, Refusal
from admission.limits import Limits
from admission.nesting import WRAPPER_LEVELS, too_deep


def to_json(body: Mapping[str, Any], limits: Limits, free_values: int) -> bytes:
    """`free_values` is how many token ids may come on top of `max_json_values`."""
    copier = _Copier(limits, limits.max_json_values + free_values)
    fields = {}
    for name, value in body.items():
        if not isinstance(name, str):
            raise Refusal(Reason.INVALID_JSON, "The body's keys must be strings.")
        param = name[:64].encode(errors="replace").decode()
        try:
            fields[param] = msgspec.Raw(msgspec.json.encode(copier.copy(value, param)))
        except UnicodeEncodeError:
            raise not_unicode(param) from None
        except ValueError:
            raise Refusal(Reason.INVALID_VALUE, f"`{param}` holds a number too large.", param) from None
    return msgspec.json.encode(fields)


class _Copier:
    """Pays for a shared object each time that it appears, so the work is bounded by the limits."""

    def __init__(self, limits: Limits, values: int) -> None:
        self._limits, self._values, self._bytes = limits, values, int(limits.max_body_bytes)
        self._ancestors: set[int] = set()

    def copy(self, value: object, param: str) -> object:
        self._values -= 1
        if self._values < 0:
            raise too_many_values(param, self._limits)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            self._spend(len(value))
            return str.__str__(value)
        if isinstance(value, int):
            self._spend(value.bit_length() // 4)
            return int(value)
        if isinstance(value, float):
            if not math.isfinite(value):
                raise not_finite(param)
            return float(value)
        if isinstance(value, Mapping | list | tuple):
            return self._container(value, param)
        message = f"`{param}` holds a {type(value).__name__}, which is not a JSON value."
        raise Refusal(Reason.INVALID_VALUE, message, param)

    def _container(self, value: Mapping[Any, Any] | list[Any] | tuple[Any, ...], param: str) -> object:
        if id(value) in self._ancestors:
            raise Refusal(Reason.TOO_DEEP, f"`{param}` contains itself. A schema can use $ref.", param)
        if len(self._ancestors) >= self._limits.max_depth + WRAPPER_LEVELS:
            raise too_deep(param, self._limits.max_depth)
        self._ancestors.add(id(value))
        copy: Any
        if isinstance(value, Mapping):
            copy = {}
            for key, item in value.items():
                copy[self._key(key, param)] = self.copy(item, param)
        else:
            copy = []
            for item in value:  # a comprehension would add a frame to every level
                copy.append(self.copy(item, param))
        self._ancestors.remove(id(value))
        return copy

    def _key(self, key: object, param: str) -> str:
        if type(key) is int:  # as in logit_bias
            key = str(key)
        if not isinstance(key, str):
            raise Refusal(Reason.INVALID_VALUE, f"`{param}` has a key that is not a string.", param)
        self._spend(len(key))
        return str.__str__(key)

    def _spend(self, size: int) -> None:
        self._bytes -= size
        if self._bytes < 0:
            raise body_too_large(self._limits)
