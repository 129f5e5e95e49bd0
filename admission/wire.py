"""A refusal, in the form that each protocol's clients understand."""

from typing import Any

import msgspec

from admission.errors import Refusal
from admission.request import ANTHROPIC, Route

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}
_ANTHROPIC_TYPES = _TYPES | {413: "request_too_large", 500: "api_error", 503: "overloaded_error"}
_OPENAI_TYPES = _TYPES | {500: "server_error", 503: "server_error"}


def error_body(refusal: Refusal, route: Route | None) -> bytes:
    return msgspec.json.encode(_envelope(refusal, route))


def error_event(refusal: Refusal, route: Route | None, sequence_number: int = 0) -> bytes:
    """The server-sent bytes that end a stream in place of its finish."""
    data = _envelope(refusal, route)
    if route is Route.RESPONSES:
        # The flat fields are the protocol's error event. The openai SDK raises only on `error`.
        data = data["error"] | {"type": "error", "sequence_number": sequence_number} | data
    elif route not in ANTHROPIC:
        return b"data: %b\n\ndata: [DONE]\n\n" % msgspec.json.encode(data)
    return b"event: error\ndata: %b\n\n" % msgspec.json.encode(data)


def _envelope(refusal: Refusal, route: Route | None) -> dict[str, Any]:
    types = _ANTHROPIC_TYPES if route in ANTHROPIC else _OPENAI_TYPES
    error = {
        "message": refusal.message.encode(errors="replace").decode(),  # it may quote a lone surrogate
        "type": types.get(refusal.reason.status, "invalid_request_error"),
        "param": refusal.param,
        "code": refusal.reason.value,
    }
    return {"type": "error", "error": error} if route in ANTHROPIC else {"error": error}
