"""Writes llguidance's form of a schema in Lark, with a bounded gap between any two of JSON's tokens.

llguidance's own JSON compiler has either no whitespace inside brackets, or no bound on it. So objects and
arrays are spelled out here, and only scalars are left to that compiler.
"""

import json
from collections.abc import Collection
from math import inf

from llguidance import LLMatcher

from compile_tier.schemas.for_llguidance import all_but
from compile_tier.schemas.scalars import Json
from compile_tier.schemas.whitespace import MAX_GAP

_ANY: Json = {
    "anyOf": [
        {"type": ["string", "number", "boolean", "null"]},
        {"type": "array", "items": {}},
        {"type": "object", "properties": {}, "additionalProperties": {}},
    ]
}


def with_gaps(schema: Json) -> str | None:
    """A Lark expression. Its rules are its own, so several can stand in one grammar.

    None if llguidance does not take it. A string that nothing matches is an error here, even where it is optional.
    """
    rules, root = _Rules(), {key: value for key, value in schema.items() if key != "x-guidance"}
    lines = [
        f"start: {rules.value(root)}",
        f"any: {rules.value(_ANY)}",
        *(f"{name}: {rules.value(body)}" for name, body in schema.get("$defs", {}).items()),
        'comma: GAP? "," GAP?',
        'colon: GAP? ":" GAP?',
        rf"GAP: /[ \n\r\t]{{1,{MAX_GAP}}}/",
    ]
    lark = "\n".join([*lines, *(f"{name}: {body}" for body, name in rules.names.items())])
    return None if LLMatcher.validate_grammar(LLMatcher.grammar_from_lark(lark)) else f"%lark {{\n{lark}\n}}"


class _Rules:
    def __init__(self) -> None:
        self.names: dict[str, str] = {}  # by body, so that each is compiled once

    def value(self, schema: Json) -> str:
        match schema:
            case {"$ref": str(target)}:
                return target.rpartition("/")[2]
            case {"anyOf": options} if options:
                return self._rule(" | ".join(map(self.value, options)))
            case {"type": "array"}:
                return self._array(schema)
            case {"type": "object"}:
                return self._object(schema)
        return self._scalar(schema) if schema else "any"

    def _rule(self, body: str) -> str:
        return self.names.setdefault(body, f"r{len(self.names)}")

    def _scalar(self, schema: Json) -> str:
        return self._rule(f"%json {json.dumps(schema | {'x-guidance': {'whitespace_flexible': False}})}")

    def _array(self, schema: Json) -> str:
        prefix, fewest = schema.get("prefixItems", []), schema.get("minItems", 0)
        rest = None
        if schema["items"] is not False:
            rest = self._run(self.value(schema["items"]), fewest, schema.get("maxItems", inf), len(prefix))
        for index in reversed(range(len(prefix))):
            rest = self._rule(self.value(prefix[index]) + _then(rest, needed=index + 1 < fewest))
        return self._enclosed("[", rest, "]", needed=fewest > 0)

    def _object(self, schema: Json) -> str:
        listed, required = schema["properties"], set(schema.get("required", ()))
        fewest, most = schema.get("minProperties", 0), schema.get("maxProperties", inf)
        keyed = [*schema.get("patternProperties", {}).items(), ("", schema["additionalProperties"])]
        further = [f"{self._key(key, listed)} colon {self.value(each)}" for key, each in keyed if each is not False]
        rest = self._run(self._rule(" | ".join(further)), fewest, most, len(required)) if further else None
        needed = fewest > len(required)
        for name, each in reversed(listed.items()):
            if each is not False:
                key = json.dumps(json.dumps(name, ensure_ascii=False))
                member = f"{key} colon {self.value(each)}{_then(rest, needed)}"
                rest = self._rule(member if name in required or rest is None else f"{member} | {rest}")
                needed |= name in required
        return self._enclosed("{", rest, "}", needed)

    def _key(self, pattern: str, listed: Collection[str]) -> str:
        tests = [{"pattern": each} for each in (pattern, *all_but(listed)) if each]
        return self._scalar({"type": "string", "allOf": tests} if tests else {"type": "string"})

    def _run(self, entry: str, fewest: int, most: float, before: int) -> str | None:
        """One or more of the entry, where the counts include the entries before them."""
        if most <= before:
            return None
        low, high = max(fewest - before - 1, 0), most - before - 1
        return self._rule(f"{entry} (comma {entry}){{{low},{high if high < 2**30 else ''}}}") if high else entry

    def _enclosed(self, opener: str, entries: str | None, closer: str, needed: bool) -> str:
        inside = f"({entries} GAP?){'' if needed else '?'}" if entries else ""
        return self._rule(f'"{opener}" GAP? {inside} "{closer}"')


def _then(rest: str | None, needed: bool) -> str:
    return "" if rest is None else f" comma {rest}" if needed else f" (comma {rest})?"
