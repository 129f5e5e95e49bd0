"""Reads a schema of any draft into linked nodes that hold only constraints, in draft 2020-12's spelling."""

import json
from collections.abc import Iterator
from math import isfinite
from typing import Any

from msgspec import Struct

from compile_tier.schemas.formats import FORMATS
from compile_tier.schemas.matching import strict_pattern
from compile_tier.schemas.references import Place, References, Scope, below, invalid

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")

_KINDS = {
    "schema": "additionalProperties propertyNames unevaluatedProperties items additionalItems contains "
    "unevaluatedItems not if then else",
    "schemas": "allOf anyOf oneOf prefixItems",
    "named": "properties patternProperties dependentSchemas dependentRequired dependencies",
    "count": "minLength maxLength minItems maxItems minContains maxContains minProperties maxProperties",
    "number": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
    "reference": "$ref $dynamicRef $recursiveRef",
} | {keyword: keyword for keyword in ("type", "enum", "const", "required", "pattern", "format", "uniqueItems")}
_KIND_OF = {keyword: kind for kind, keywords in _KINDS.items() for keyword in keywords.split()}
_KEYWORDS = frozenset(_KIND_OF)
_IN_PLACE = frozenset(["$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"])

_STRICT_JSON = json.JSONEncoder(ensure_ascii=False, allow_nan=False)

_Bindings = tuple[tuple[str, str], ...]  # the pointer that each dynamic anchor in scope stands for


class Node(Struct, eq=False):
    """A subschema. Those below it are nodes too, and `$ref` holds a list of its targets."""

    pointer: str
    keywords: dict[str, Any] = {}
    never: bool = False  # the schema `false`
    spellings: dict[str, str] | None = None  # the caller's name for a keyword, where it differs

    def spelling(self, keyword: str) -> str:
        return (self.spellings or {}).get(keyword, keyword)


def read(source: Any) -> Node:
    """Refuses what is malformed. Definitions that nothing refers to are not read."""
    return _Reader(source).read()


class _Reader:
    def __init__(self, source: Any) -> None:
        self._references = References(source)
        self._root = Place(source, "", Scope())
        self._targets: dict[tuple[str, _Bindings], Node] = {}
        self._resolved: dict[tuple[str, str], Place] = {}
        self._queue: list[tuple[Node, Place, _Bindings]] = []
        self._dynamic = False

    def read(self) -> Node:
        was_dynamic = self._dynamic
        root = self._target(self._root, ())
        while self._queue:
            node, place, bindings = self._queue.pop()
            self._fill(node, place.schema, place.outer, bindings)
        if self._dynamic and not was_dynamic:  # dynamic scopes cost time, so only their users track them
            self._targets.clear()
            return self.read()
        ended: set[Node] = set()
        for node in self._targets.values():
            _refuse_cycles(node, set(), ended)
        return root

    def _target(self, place: Place, bindings: _Bindings) -> Node:
        if (node := self._targets.get((place.pointer, bindings))) is None:
            node = self._targets[place.pointer, bindings] = Node(place.pointer)
            self._queue.append((node, place, bindings))
        return node

    def _fill(self, node: Node, schema: Any, outer: Scope, bindings: _Bindings) -> Node:
        if isinstance(schema, bool):
            node.never = not schema
            return node
        if not isinstance(schema, dict):
            raise invalid(node.pointer, "a schema must be an object or a boolean")
        if _KEYWORDS.intersection(schema) == {"type"} and schema["type"] in TYPES:  # most subschemas say no more
            node.keywords["type"] = [schema["type"]]
            return node
        scope = outer.entering(schema, node.pointer)
        if self._dynamic:
            bindings = tuple(sorted((self._references.dynamic_anchors(scope) | dict(bindings)).items()))
        if scope.draft <= 7 and "$ref" in schema:
            schema = {"$ref": schema["$ref"]}
        for keyword, value in schema.items():
            if (kind := _KIND_OF.get(keyword)) and (value is not None or kind == "const"):
                pointer = f"{node.pointer}/{keyword}"
                if kind == "reference":
                    target = self._follow(keyword, value, pointer, scope, bindings)
                    node.keywords.setdefault("$ref", []).append(target)
                elif kind in ("schema", "schemas", "named"):
                    node.keywords[keyword] = self._children(keyword, value, pointer, scope, bindings)
                elif (plain := _plain(keyword, value, pointer)) is not None or kind == "const":
                    node.keywords[keyword] = plain
        _respell(node, schema)
        return node

    def _children(self, keyword: str, value: Any, pointer: str, scope: Scope, bindings: _Bindings) -> Any:
        def child(schema: Any, at: str) -> Node:
            return self._fill(Node(at), schema, scope, bindings)

        if _KIND_OF[keyword] == "named":
            if not isinstance(value, dict) and value != []:
                raise invalid(pointer, f"{keyword} must be an object")
            _require_utf8_json("".join(value), pointer)
            named: dict[str, Node | list[str]] = {}
            for name, each in dict(value).items():
                at = below(pointer, name)
                if keyword == "dependentRequired" or (keyword == "dependencies" and isinstance(each, list | str)):
                    named[name] = _names([each] if isinstance(each, str) else each, at)
                else:
                    named[_regex(name, at) if keyword == "patternProperties" else name] = child(each, at)
            return named
        if _KIND_OF[keyword] == "schema" and not (keyword == "items" and isinstance(value, list)):
            return child(value, pointer)
        if not isinstance(value, list) or not (value or keyword in ("items", "prefixItems", "allOf")):
            raise invalid(pointer, f"{keyword} must be a list of one or more schemas")
        return [child(each, f"{pointer}/{index}") for index, each in enumerate(value)]

    def _follow(self, keyword: str, reference: Any, pointer: str, scope: Scope, bindings: _Bindings) -> Node:
        if not isinstance(reference, str):
            raise invalid(pointer, f"{keyword} must be a string")
        if (place := self._resolved.get((reference, scope.pointer))) is None:
            place = self._resolved[reference, scope.pointer] = self._references.resolve(reference, scope, pointer)
        if keyword != "$ref" and isinstance(place.schema, dict):
            self._dynamic = True
            name = reference.partition("#")[2]
            is_dynamic = place.schema.get("$dynamicAnchor") == name or place.schema.get("$recursiveAnchor")
            if is_dynamic and (bound := dict(bindings).get(name)) is not None:
                place = self._references.at(bound) or place
        return self._target(place, bindings)


def _plain(keyword: str, value: Any, pointer: str) -> Any:
    """The value of a keyword that holds no schema, or None if it constrains nothing."""
    is_number = type(value) is int or (type(value) is float and isfinite(value))
    match _KIND_OF[keyword]:
        case "type":
            names = value if isinstance(value, list) else [value]
            if not names or any(name not in TYPES for name in names):
                raise invalid(pointer, f"{str(value)[:60]!r} is not among the types {', '.join(TYPES)}")
            return list(dict.fromkeys(names))
        case "required":  # a boolean is draft 3's, and is read with the parent's `properties`
            return None if isinstance(value, bool) else _names(value, pointer)
        case "format":
            return value if isinstance(value, str) and value in FORMATS else None
        case "pattern":
            return _regex(value, pointer)
        case "enum" | "const":
            if keyword == "enum" and not isinstance(value, list):
                raise invalid(pointer, "enum must be a list")
            _require_utf8_json(value, pointer)
        case "uniqueItems":
            if not isinstance(value, bool):
                raise invalid(pointer, "uniqueItems must be a boolean")
            return value or None
        case "count":
            if not is_number or value < 0 or value % 1:
                raise invalid(pointer, f"{keyword} must be a whole number, 0 or more")
            return min(int(value), 2**53)
        case "number" if not (keyword.startswith("exclusive") and isinstance(value, bool)):
            if not is_number or (keyword == "multipleOf" and value <= 0):
                raise invalid(pointer, f"{keyword} must be a number{' above 0' * (keyword == 'multipleOf')}")
    return value


def _require_utf8_json(value: Any, pointer: str) -> None:
    try:
        _STRICT_JSON.encode(value).encode()
    except ValueError:
        raise invalid(pointer, "it holds NaN, an infinity, or half of a surrogate pair") from None


def _names(value: Any, pointer: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
        raise invalid(pointer, "a list of property names is expected")
    _require_utf8_json("".join(value), pointer)
    return list(dict.fromkeys(value))


def _regex(value: Any, pointer: str) -> str:
    if not isinstance(value, str):
        raise invalid(pointer, "a pattern must be a string")
    try:
        return strict_pattern(value)
    except ValueError:
        raise invalid(pointer, f"{value[:60]!r} is not a regular expression, or is too large") from None


def _respell(node: Node, schema: dict[str, Any]) -> None:
    """Turns earlier drafts' spellings into today's. No spelling means two things, so no draft is needed."""
    keywords = node.keywords
    renamed: dict[str, str] = {}
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(keywords.get(exclusive), bool) and keywords.pop(exclusive) and bound in keywords:
            keywords[exclusive] = keywords.pop(bound)
    rest = keywords.pop("additionalItems", None)
    if isinstance(keywords.get("items"), list):
        keywords["prefixItems"] = keywords.pop("items")
        renamed |= {"prefixItems": "items", "items": "additionalItems"}
        if rest:
            keywords["items"] = rest
    for name, each in keywords.pop("dependencies", {}).items():
        keyword = "dependentRequired" if isinstance(each, list) else "dependentSchemas"
        named = keywords.setdefault(keyword, {})
        if name not in named:
            named[name] = each
        elif isinstance(each, list):
            named[name] = list(dict.fromkeys(named[name] + each))
        else:
            named[name] = Node(each.pointer, {"allOf": [named[name], each]})
        renamed[keyword] = "dependencies"
    for name in keywords.get("properties", ()):
        each = schema["properties"][name]
        if isinstance(each, dict) and each.get("required") is True and name not in keywords.get("required", ()):
            keywords.setdefault("required", []).append(name)
    node.spellings = renamed or None


def _in_place(node: Node) -> Iterator[Node]:
    """The subschemas that apply to the same value as the node."""
    for keyword, value in node.keywords.items():
        if keyword in _IN_PLACE:
            yield from value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]


def _refuse_cycles(node: Node, path: set[Node], ended: set[Node]) -> None:
    if node in path:
        raise invalid(node.pointer, "its references lead back to it without describing any value")
    if node not in ended:
        path.add(node)
        for child in _in_place(node):
            _refuse_cycles(child, path, ended)
        path.remove(node)
        ended.add(node)
