"""The finish check: a reply's text against everything that the caller's schema says."""

import json
import re
from decimal import Decimal
from functools import reduce
from typing import Any, NoReturn

import jsonschema_rs
from msgspec import Struct

from compile_tier.schemas.document import Node, read
from compile_tier.schemas.matching import build
from compile_tier.schemas.references import below

_MAX_MESSAGE = 160
_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(\\u[dD][89a-fA-F][0-9a-fA-F]{2})|\\.")


class Violation(Struct, frozen=True):
    pointer: str  # into the reply's value
    keyword: str
    message: str


class Validator:
    def __init__(self, source: dict[str, Any] | bool) -> None:
        self._validator = build(_standard(read(source)))

    def check(self, text: str) -> Violation | None:
        if "\\ud" in text or "\\uD" in text:  # half of a surrogate pair is JSON, but has no UTF-8
            text = _ESCAPE.sub(lambda found: "\\ufffd" if found[1] else found[0], text)
        # Parsers disagree on which of a repeated key's values counts, so each must be valid in its turn.
        turn, turns = 0, 1
        try:
            while turn < turns:
                value, turns = _parse(text, turn)
                self._validator.validate(value)
                turn += 1
        except jsonschema_rs.ValidationError as error:
            return _violation(error)
        except (ValueError, RecursionError) as error:
            return Violation("", "json", f"the text is not JSON: {error}"[:_MAX_MESSAGE])
        return None


def _parse(text: str, turn: int) -> tuple[Any, int]:
    """The value, with each repeated key at its turn, and how often a key occurs at most."""
    turns = 1

    def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal turns
        if len(plain := dict(pairs)) == len(pairs):
            return plain
        values: dict[str, list[Any]] = {}
        for key, value in pairs:
            values.setdefault(key, []).append(value)
        turns = max(turns, *map(len, values.values()))
        return {key: each[min(turn, len(each) - 1)] for key, each in values.items()}

    def constant(name: str) -> NoReturn:
        raise ValueError(f"{name} is not a number")

    return json.loads(text, object_pairs_hook=members, parse_float=_decimal, parse_constant=constant), turns


def _decimal(text: str) -> Decimal:
    """Exact, but for an exponent so far beyond any schema's bounds that a shorter one compares the same."""
    digits, _, exponent = text.lower().partition("e")
    if len(exponent.lstrip("+-0")) > 4:
        return Decimal(f"{digits}e{'-' * exponent.startswith('-')}9999")
    return Decimal(text)


def _violation(error: jsonschema_rs.ValidationError) -> Violation:
    keyword = error.kind.name
    if keyword == "falseSchema":
        keyword = next((str(step) for step in reversed(error.schema_path) if step in _HOLDERS), "false")
    message = error.message
    if len(message) > _MAX_MESSAGE:
        message = f"{message[: _MAX_MESSAGE // 2 - 3]} ... {message[2 - _MAX_MESSAGE // 2 :]}"
    return Violation(reduce(below, error.instance_path, ""), keyword, message)


_HOLDERS = ("properties", "patternProperties", "additionalProperties", "items", "prefixItems", "dependentSchemas")


def _standard(root: Node) -> dict[str, Any]:
    """The nodes as one draft 2020-12 document, keyword for keyword."""
    numbers = {root: 0}
    targets = [root]

    def link(target: Node) -> dict[str, str]:
        if target not in numbers:
            numbers[target] = len(targets)
            targets.append(target)
        return {"$ref": f"#/$defs/{numbers[target]}"}

    def spell(value: Any) -> Any:
        if isinstance(value, list):
            return [spell(each) for each in value]
        if isinstance(value, dict):
            return {name: spell(each) for name, each in value.items()}
        if not isinstance(value, Node):
            return value
        schema = {name: spell(each) for name, each in value.keywords.items() if name != "$ref"}
        for name in ("allOf", "prefixItems"):
            if schema.get(name) == []:
                del schema[name]
        for target in value.keywords.get("$ref", ()):
            schema.setdefault("allOf", []).append(link(target))
        return False if value.never else schema

    return {"$defs": {str(number): spell(target) for number, target in enumerate(targets)}} | link(root)
