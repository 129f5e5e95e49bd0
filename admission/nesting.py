"""How deep and how large a JSON value is, found without recursion."""

from typing import Any

import msgspec

from admission.errors import Reason, Refusal, subject

# The most levels that any route puts between a top-level field and a schema inside it.
WRAPPER_LEVELS = 8


def too_deep(param: str | None, limit: int) -> Refusal:
    message = f"{subject(param)} nests more than {limit} levels deep (max_depth). Flatten it; a schema can use $ref."
    return Refusal(Reason.TOO_DEEP, message, param)


def count_values(value: object, param: str, limit: int, slack: int = 0) -> int:
    """The JSON values in `value`, which may nest `limit + slack` levels. `{}` is one level."""
    count = 1
    level: list[Any] = [value] if type(value) in (dict, list) else []
    for _ in range(limit + slack):
        if not level:
            break
        children: list[Any] = []
        for node in level:
            children += node.values() if type(node) is dict else node
        count += len(children)
        level = [child for child in children if type(child) is dict or type(child) is list]
    if level:
        raise too_deep(param, limit)
    return count


def surely_more_values(text: bytes, limit: int) -> bool:
    """Whether JSON text holds more than `limit` values, judged without building them.

    Building millions of tiny values takes seconds and gigabytes. False leaves at most about twice
    `limit`, for `count_values` to settle.
    """
    if len(text) <= limit or _punctuation(text) <= 2 * limit:
        return False
    bare = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    if bare.count(b'"') > 4 * limit:  # a value and its key have at most four
        return True
    return _punctuation(b"".join(bare.split(b'"')[::2])) > 2 * limit


def _punctuation(text: bytes) -> int:
    return text.count(b",") + text.count(b"[") + text.count(b"{")


def parse_nested(text: str | bytes, param: str, limit: int) -> tuple[Any, int]:
    """JSON that was sent inside a string, and its count of values. Raises ValueError if it is not JSON."""
    try:
        value = msgspec.json.decode(text)
    except RecursionError:
        raise too_deep(param, limit) from None
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    return value, count_values(value, param, limit)
