"""Turns vLLM's own errors into refusals that name the caller's field."""

import re
from collections.abc import Iterable

import msgspec
import orjson
from vllm.entrypoints.serve.exception_handling.error_response import create_error_response
from vllm.v1.engine.exceptions import EngineDeadError

from admission.errors import Reason, Refusal
from admission.request import Admitted

_REASONS = {
    404: Reason.MODEL_NOT_FOUND,
    500: Reason.INTERNAL,
    501: Reason.UNSUPPORTED,
    503: Reason.OVERLOADED,
}
_PROMPT = ("messages", "prompt", "input")
# Names that vLLM uses inside, and what a caller may have called them.
_SPELLINGS = {
    "max_tokens": ("max_completion_tokens", "max_output_tokens"),
    "stop": ("stop_sequences",),
    "logprobs": ("top_logprobs",),
    "input_tokens": _PROMPT,
    "input_text": _PROMPT,
    "prompt": _PROMPT,
    "messages": _PROMPT,
}
_MAX_MESSAGE = 600


def from_exception(error: Exception, admitted: Admitted) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, EngineDeadError):
        return engine_dead()
    return from_error_body(None, create_error_response(error).model_dump_json().encode(), admitted)


def from_error_body(status: int | None, body: bytes, admitted: Admitted) -> Refusal:
    error = orjson.loads(body)["error"]
    message, status = error["message"], status or error["code"]
    if message == EngineDeadError.CLIENT_MESSAGE:
        return engine_dead()
    reason = _REASONS.get(status, Reason.INVALID_VALUE)
    param = _field(error.get("param"), message, admitted) if reason.status < 500 else None
    return Refusal(reason, message[:_MAX_MESSAGE], param)


def engine_dead() -> Refusal:
    return Refusal(Reason.UNAVAILABLE, "The model's engine stopped, and is being replaced. Retry the request.", None, 5)


def first_sent(names: Iterable[str], admitted: Admitted) -> str | None:
    sent = msgspec.json.decode(admitted.body, type=dict[str, msgspec.Raw]).keys() - {"model"}
    return next((name for name in names if name in sent), None)


def _field(param: str | None, message: str, admitted: Admitted) -> str | None:
    """Many of vLLM's errors give the field only in their text."""
    head = re.split(r"[.\[]", param or "")[0]
    words = [head, *re.findall(r"\w+", message[:_MAX_MESSAGE].replace("tool choice", "tool_choice"))]
    found = first_sent((name for word in words for name in (word, *_SPELLINGS.get(word, ()))), admitted)
    return param if found == head else found or param or first_sent(_PROMPT, admitted)
