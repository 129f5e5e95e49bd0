"""The one error type, and every reason for it."""

from enum import Enum
from typing import Any, Self


class Reason(Enum):
    """Why a request was refused. The value is the error's stable `code` and a metric label."""

    status: int
    meaning: str

    def __new__(cls, code: str, status: int = 0, meaning: str = "") -> Self:
        member = object.__new__(cls)
        member._value_, member.status, member.meaning = code, status, meaning
        return member

    INVALID_JSON = "invalid_json", 400, "The body is not a JSON object."
    INVALID_VALUE = "invalid_value", 400, "A field has the wrong type, or a value out of range."
    LIMIT_EXCEEDED = "limit_exceeded", 400, "A field is past a limit of count or size."
    TOO_DEEP = "too_deep", 400, "JSON is nested too deeply, or holds a cycle."
    NOT_ALLOWED = "not_allowed", 400, "The field steers the server, and the operator has not allowed it."
    UNSUPPORTED = "unsupported", 400, "The field, or this combination of fields, cannot be served."
    GRAMMAR_TOO_LARGE = "grammar_too_large", 400, "A grammar's source is past the size limit."
    GRAMMAR_INVALID = "grammar_invalid", 400, "A grammar is malformed, or nothing can satisfy it."
    GRAMMAR_TOO_COSTLY = "grammar_too_costly", 400, "No engine compiles and masks the grammar within budget."
    UNAUTHENTICATED = "invalid_api_key", 401, "The key is missing or unknown."
    FORBIDDEN = "forbidden", 403, "No keys are configured, and the request did not come over loopback HTTP."
    NOT_FOUND = "not_found", 404, "There is no such route."
    MODEL_NOT_FOUND = "model_not_found", 404, "No such model is served."
    METHOD_NOT_ALLOWED = "method_not_allowed", 405, "The route does not take this HTTP method."
    BODY_TOO_LARGE = "body_too_large", 413, "The body is past the size limit."
    CONSTRAINT_VIOLATED = "constraint_violated", 422, "The reply ended without obeying its constraint."
    MASK_OVERRUN = "mask_overrun", 422, "The grammar went past its budget during decoding."
    CHECK_TOO_COSTLY = "check_too_costly", 422, "Checking the finished reply went past its budget."
    TOO_MANY_REQUESTS = "too_many_requests", 429, "The tenant is at its cap on open requests or their bytes."
    OVER_SHARE = "over_share", 429, "The tenant is past its share of compile time while others need it."
    INTERNAL = "internal_error", 500, "A fault in the server."
    OVERLOADED = "overloaded", 503, "A queue or cache is full, or the machine is too busy."
    UNAVAILABLE = "unavailable", 503, "A tier that the request needs is down."


class Refusal(Exception):
    """A request cannot be served. `param` is the field at fault, as the caller spelled it."""

    def __init__(
        self, reason: Reason, message: str, param: str | None = None, retry_after_s: int | None = None
    ) -> None:
        super().__init__(message)
        self.reason, self.message, self.param = reason, message, param
        self.retry_after_s = retry_after_s or (1 if reason.status in (429, 503) else None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Refusal, (self.reason, self.message, self.param, self.retry_after_s)


def excerpt(value: object) -> str:
    """A caller's value as a message may show it: short, and never a container's contents."""
    if isinstance(value, str):
        return repr(value[:40]) + ("..." if len(value) > 40 else "")
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, int):
        return str(value) if value.bit_length() < 128 else "a huge integer"
    if isinstance(value, float):
        return repr(value)
    return "an object" if isinstance(value, dict) else "a list"


def subject(param: str | None) -> str:
    return f"`{param}`" if param else "The body"


def invalid(param: str, expected: str, value: object) -> Refusal:
    return Refusal(Reason.INVALID_VALUE, f"`{param}` must be {expected}; got {excerpt(value)}.", param)


def too_many(param: str, count: int, unit: str, limit: int, source: str) -> Refusal:
    """`source` names the setting, or whatever else the limit comes from."""
    message = f"`{param}` has {count:,} {unit}; the limit is {limit:,} ({source}). Send fewer."
    return Refusal(Reason.LIMIT_EXCEEDED, message, param)


def unsupported(param: str, why: str) -> Refusal:
    return Refusal(Reason.UNSUPPORTED, f"`{param}` {why}", param)


def internal_error() -> Refusal:
    return Refusal(Reason.INTERNAL, "The server failed; its log has the cause.")
