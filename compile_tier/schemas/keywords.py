"""The shapes that a subschema's own keywords describe, before any applicator is taken into account."""

from collections.abc import Callable
from fractions import Fraction
from math import inf
from typing import Any

from compile_tier.schemas.document import Node
from compile_tier.schemas.patterns import of_format, of_pattern
from compile_tier.schemas.shapes import (
    EVERY,
    NEVER,
    Array,
    Choice,
    Contains,
    Number,
    Object,
    Rule,
    Shape,
    String,
    Term,
    Unchecked,
    exact,
    is_void,
    meet,
    term_of,
)

_INTEGER = Number(step=Fraction(1))
_SCALAR_KINDS = {str: "string", int: "number", float: "number", bool: "boolean", type(None): "null"}


def own_shapes(node: Node) -> list[Shape]:
    """One for each type that the node allows. A keyword binds only the type that it is about."""
    types = node.keywords.get("type", EVERY)
    shapes = []
    for name in types:
        kind = "number" if name == "integer" else name
        keywords, make = _MAKERS.get(kind, (frozenset(), None))
        shape: Shape | None = make(node) if make and not keywords.isdisjoint(node.keywords) else EVERY[kind]
        if shape and name == "integer":
            shape = None if "number" in types else meet(shape, _INTEGER)
        if shape and (shape is EVERY[kind] or shape is _INTEGER or not is_void(shape)):
            shapes.append(shape)
    return shapes


def constants(values: list[Any], node: Node) -> list[Shape]:
    """Arrays and objects are taken apart, so that they get the same layout as any other."""

    def constant(value: Any) -> Term:
        return (Node(node.pointer, {"const": value}),)

    scalars: dict[str, dict[Any, None]] = {}
    shapes: list[Shape] = []
    for value in values:
        if isinstance(value, list):
            shapes.append(Array(tuple(map(constant, value)), NEVER, len(value), len(value)))
        elif isinstance(value, dict):
            rule = Rule({name: constant(each) for name, each in value.items()}, (), NEVER, True)
            shapes.append(Object((rule,), tuple(value)))
        else:
            scalars.setdefault(_SCALAR_KINDS[type(value)], {})[value] = None
    return [*(Choice(kind, tuple(each), (node,)) for kind, each in scalars.items()), *shapes]


def _child(node: Node, keyword: str) -> Term | None:
    return term_of(node.keywords[keyword]) if keyword in node.keywords else None


def _number(node: Node) -> Number:
    get = node.keywords.get
    low = max((get("minimum", -inf), False), (get("exclusiveMinimum", -inf), "exclusiveMinimum" in node.keywords))
    high, under = get("maximum", inf), get("exclusiveMaximum", inf)
    step = get("multipleOf") and exact(node.keywords["multipleOf"])
    return Number(low, (under, True) if inf != under <= high else (high, False), step, (node,))


def _string(node: Node) -> String:
    get = node.keywords.get
    patterns = tuple(
        (make(node.keywords[keyword]), Unchecked(node.pointer, keyword))
        for keyword, make in (("pattern", of_pattern), ("format", of_format))
        if keyword in node.keywords
    )
    return String(get("minLength", 0), get("maxLength", inf), patterns, (node,))


def _array(node: Node) -> Array:
    get = node.keywords.get
    contains: tuple[Contains, ...] = ()
    if (term := _child(node, "contains")) is not None:
        cause = Unchecked(node.pointer, "contains")
        contains = (Contains(term, get("minContains", 1), get("maxContains", inf), cause),)
    return Array(
        tuple(map(term_of, get("prefixItems", ()))),
        _child(node, "items"),
        max([get("minItems", 0), *(each.fewest for each in contains)]),
        get("maxItems", inf),
        (Unchecked(node.pointer, "uniqueItems"),) if get("uniqueItems") else (),
        contains,
        (node,),
    )


def _object(node: Node) -> Object:
    get = node.keywords.get
    rule = Rule(
        {name: term_of(each) for name, each in get("properties", {}).items()},
        tuple((of_pattern(source), term_of(each)) for source, each in get("patternProperties", {}).items()),
        _child(node, "additionalProperties"),
        "properties" in node.keywords,
    )
    return Object(
        (rule,) if rule.lists or rule.patterns or rule.rest is not None else (),
        tuple(get("required", ())),
        names=_child(node, "propertyNames") or (),
        fewest=get("minProperties", 0),
        most=get("maxProperties", inf),
        nodes=(node,),
    )


_MAKERS: dict[str, tuple[frozenset[str], Callable[[Node], Shape] | None]] = {
    "number": (frozenset(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"]), _number),
    "string": (frozenset(["minLength", "maxLength", "pattern", "format"]), _string),
    "array": (frozenset(["prefixItems", "items", "minItems", "maxItems", "uniqueItems", "contains"]), _array),
    "object": (
        frozenset(["properties", "patternProperties", "additionalProperties", "propertyNames", "required"])
        | {"minProperties", "maxProperties"},
        _object,
    ),
}
OWN_KEYWORDS = frozenset(["type"]).union(*(keywords for keywords, _ in _MAKERS.values()))
