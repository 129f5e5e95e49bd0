"""Reads the fields of a JSON body, within the limits on size, depth and number of values."""

import codecs
import json
import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

import msgspec

from admission.errors import Reason, Refusal, subject
from admission.limits import Limits
from admission.nesting import WRAPPER_LEVELS, count_values, surely_more_values, too_deep

_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}:]|NaN|Infinity', re.DOTALL)
_DIAGNOSED_TOKENS = 200_000  # naming the field at fault is a courtesy, so its cost is capped


def body_too_large(limits: Limits) -> Refusal:
    message = f"The body is larger than {limits.max_body_bytes:,} bytes (max_body_bytes). Send less."
    return Refusal(Reason.BODY_TOO_LARGE, message)


def too_many_values(param: str, limits: Limits) -> Refusal:
    message = (
        f"`{param}` takes the body past {limits.max_json_values:,} JSON values (max_json_values). "
        "Send less, or split the request."
    )
    return Refusal(Reason.LIMIT_EXCEEDED, message, param)


class Splitter:
    """Cuts a body into the JSON text of each known field. Other fields are skipped, and never built."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = tuple(names)
        fields = [(name, msgspec.Raw, None) for name in self._names]
        self._decoder = msgspec.json.Decoder(msgspec.defstruct("Body", fields))

    def split(self, body: bytes, limits: Limits) -> dict[str, bytes]:
        """Null counts as absent, and of a repeated key the last one holds."""
        if len(body) > limits.max_body_bytes:
            raise body_too_large(limits)
        body = body.removeprefix(codecs.BOM_UTF8)
        try:
            raws = msgspec.structs.astuple(self._decoder.decode(body))
        except msgspec.ValidationError:
            raise Refusal(Reason.INVALID_JSON, "The body must be a JSON object.") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise _diagnose(body, limits) or _unreadable(error, limits) from None
        pairs = zip(self._names, raws, strict=True)
        return {name: text for name, raw in pairs if raw is not None and (text := bytes(raw)) != b"null"}


def read_field(text: bytes, param: str, limits: Limits, room: int, slack: int = 0) -> tuple[Any, int]:
    """A field's value and its count of JSON values, which must fit in `room`."""
    if surely_more_values(text, room):
        raise too_many_values(param, limits)
    try:
        value = msgspec.json.decode(text)
    except RecursionError:
        raise too_deep(param, limits.max_depth) from None
    except msgspec.ValidationError:
        raise Refusal(Reason.INVALID_VALUE, f"`{param}` holds a number too large to read.", param) from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise not_unicode(param) from None
    count = count_values(value, param, limits.max_depth, slack)
    if count > room:
        raise too_many_values(param, limits)
    return value, count


def not_unicode(param: str | None) -> Refusal:
    message = (
        f"{subject(param)} holds text that is not valid Unicode, such as half of a surrogate pair. "
        "Send UTF-8, and do not cut a string inside a character."
    )
    return Refusal(Reason.INVALID_JSON, message, param)


def not_finite(param: str | None) -> Refusal:
    message = f"{subject(param)} holds NaN or Infinity, which JSON does not have. Send a finite number."
    return Refusal(Reason.INVALID_VALUE, message, param)


def _unreadable(error: Exception, limits: Limits) -> Refusal:
    if isinstance(error, RecursionError):
        return too_deep(None, limits.max_depth)
    if isinstance(error, UnicodeDecodeError):
        return not_unicode(None)
    return Refusal(Reason.INVALID_JSON, f"The body is not valid JSON. {error}.")


def _diagnose(body: bytes, limits: Limits) -> Refusal | None:
    """Find the field in which a body stops being readable, for the faults that JSON writers let through."""
    depth, field, last_string = 0, None, b""
    for match in islice(_TOKEN.finditer(body), _DIAGNOSED_TOKENS):
        token = match[0]
        if token in (b"[", b"{"):
            depth += 1
            if depth > 1 + limits.max_depth + WRAPPER_LEVELS:
                return too_deep(field, limits.max_depth)
        elif token in (b"]", b"}"):
            depth -= 1
        elif token == b":":
            if depth == 1:
                field = last_string[1:-1][:64].decode(errors="replace")
        elif token in (b"NaN", b"Infinity"):
            return not_finite(field)
        else:
            last_string = token
            if _has_lone_surrogate(token):
                return not_unicode(field)
    return None


def _has_lone_surrogate(string: bytes) -> bool:
    if b"\\ud" not in string.lower():
        return False
    try:
        json.loads(string).encode()
    except ValueError as error:
        return isinstance(error, UnicodeError)
    return False
