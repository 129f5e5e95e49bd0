"""Expands a term into a union of shapes, so that no applicator is left for an engine to get wrong.

The union holds every valid value. It holds an invalid one only in a shape that says so in `loose`.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from compile_tier.schemas.difference import Difference, Inexact
from compile_tier.schemas.document import Node
from compile_tier.schemas.keywords import OWN_KEYWORDS, constants, own_shapes
from compile_tier.schemas.rivals import Rivals
from compile_tier.schemas.shapes import (
    EVERY,
    AnyOf,
    Array,
    Choice,
    Not,
    Object,
    Rule,
    Shape,
    Term,
    Unchecked,
    loosened,
    meet,
    plain_type,
    term_of,
)

MAX_SHAPES = 64  # that a rewrite may add to one union; each is a branch that the engine follows at every token
MAX_MEMBERS = 3000  # in all the branches that one object is split into
_MAX_DIFFERENCES = 1500  # for one schema
_PROBE_DEPTH = 4  # how far down `is_empty` looks for a contradiction

_ANYTHING = list(EVERY.values())
_OPEN = Rule({}, rest=())
_APPLICATORS = frozenset(["$ref", "allOf", "anyOf", "oneOf", "enum", "const"])
_BRANCHING = frozenset(["anyOf", "oneOf", "not", "if", "dependentSchemas", "enum", "const", "contains"])


class Algebra:
    def __init__(self) -> None:
        self._shapes: dict[Term, list[Shape]] = {(): _ANYTHING}
        self._empty: dict[tuple[Term, int], bool] = {}
        self._expanding: set[Term] = set()
        self._differences = 0

    def shapes(self, term: Term) -> list[Shape]:
        if (shapes := self._shapes.get(term)) is None:
            if term in self._expanding:
                raise _Reentered
            self._expanding.add(term)
            try:
                shapes = self._shapes[term] = self._expand(term)
            finally:
                self._expanding.remove(term)
        return shapes

    def is_empty(self, term: Term, depth: int = _PROBE_DEPTH) -> bool:
        """Whether it is certain that no value obeys the term."""
        if plain_type(term):
            return False
        if (empty := self._empty.get((term, depth))) is None:
            try:
                empty = self._empty[term, depth] = all(self._is_dead(each, depth) for each in self.shapes(term))
            except _Reentered:
                return False
        return empty

    def _probe(self, term: Term) -> list[Shape] | None:
        try:
            return self.shapes(term)
        except _Reentered:
            return None

    def _is_dead(self, shape: Shape, depth: int = _PROBE_DEPTH) -> bool:
        if depth and isinstance(shape, Object):
            return any(self.is_empty(shape.value(name), depth - 1) for name in shape.present())
        if depth and isinstance(shape, Array):
            needed = range(min(shape.fewest, len(shape.prefix) + 1))
            return any(self.is_empty(shape.item(index), depth - 1) for index in needed)
        return False

    def _of(self, node: Node) -> list[Shape]:
        return self.shapes(term_of(node))

    def _expand(self, term: Term) -> list[Shape]:
        match term:
            case (Node() as node,):
                return [] if node.never else self._apply(node)
            case (AnyOf(terms),):
                return _distinct(shape for each in terms for shape in self.shapes(each))
            case (*_, Not(excluded, cause)) if (before := self._shapes.get(term[:-1])) is not None:
                return self._without(before, self.shapes(excluded), cause)
        shapes = _ANYTHING
        for part in term:
            if not isinstance(part, Not):
                cause = Unchecked(part.pointer if isinstance(part, Node) else "", "anyOf")
                shapes = self._both(shapes, self.shapes((part,)), cause)
        for part in term:
            if isinstance(part, Not):
                shapes = self._without(shapes, self.shapes(part.term), part.cause)
        return shapes

    def _apply(self, node: Node) -> list[Shape]:
        keywords = node.keywords
        own = own_shapes(node)
        if OWN_KEYWORDS.issuperset(keywords):
            return own
        # Properties are written in the order in which the schema lists them, across applicators too.
        anchor = "properties" if "properties" in keywords else next(iter(keywords))
        shapes = _ANYTHING
        conditions = [node]
        for keyword, value in keywords.items():
            if keyword == anchor:
                shapes = self._both(shapes, own, Unchecked(node.pointer, keyword))
            if keyword in _APPLICATORS:
                cause = Unchecked(node.pointer, keyword)
                if keyword in ("enum", "const"):
                    unions = [constants(value if keyword == "enum" else [value], node)]
                elif keyword == "anyOf":
                    unions = [_distinct(shape for each in value for shape in self._of(each))]
                elif keyword == "oneOf":
                    branches = [self._of(each) for each in value]
                    unions = [self._exactly_one(self._both(shapes, own, cause), shapes, branches, cause)]
                    shapes = _ANYTHING
                else:  # a bare condition waits for the rest, which often decides it
                    conditions += [each for each in value if _is_condition(each)]
                    unions = [self._of(each) for each in value if not _is_condition(each)]
                for union in unions:
                    shapes = self._both(shapes, union, cause)
        for each in conditions:
            shapes = self._conditions(each, shapes)
        return self._unevaluated(node, shapes)

    def _exactly_one(
        self, known: list[Shape], before: list[Shape], branches: list[list[Shape]], cause: Unchecked
    ) -> list[Shape]:
        """Each branch less the others. What is `known` of the value may show that they cannot overlap."""
        result: list[Shape] = []
        rivals = Rivals(branches, self._probe)
        for index, branch in enumerate(branches):
            shapes = self._both(self._both(before, branch, cause), known, cause)
            result += self._without(shapes, rivals.of(shapes, index), cause)
        return result

    def _conditions(self, node: Node, shapes: list[Shape]) -> list[Shape]:
        keywords = node.keywords
        if "not" in keywords:
            shapes = self._without(shapes, self._of(keywords["not"]), Unchecked(node.pointer, "not"))
        if "if" in keywords and ("then" in keywords or "else" in keywords):
            cause, test = Unchecked(node.pointer, "if"), self._of(keywords["if"])
            then, otherwise = (self._of(keywords[k]) if k in keywords else _ANYTHING for k in ("then", "else"))
            passing = self._both(shapes, [_as_test(shape) for shape in test], cause)
            passing = [shape for shape in passing if not self._is_dead(shape)]
            failing = self._without(shapes, test, cause)
            split = self._both(passing, then, cause) + self._both(failing, otherwise, cause)
            shapes = _capped(shapes, split, cause)
        for keyword in ("dependentRequired", "dependentSchemas"):
            for name, needs in keywords.get(keyword, {}).items():
                cause = Unchecked(node.pointer, node.spelling(keyword))
                then = self._of(needs) if isinstance(needs, Node) else [Object(required=tuple(needs))]
                objects = [shape for shape in shapes if isinstance(shape, Object)]
                split = [shape for shape in shapes if not isinstance(shape, Object)]
                split += [shape.lacking(name) for shape in objects if name not in shape.present()]
                split += self._both([shape.having(name) for shape in objects], then, cause)
                shapes = _capped(shapes, split, cause)
        return shapes

    def _unevaluated(self, node: Node, shapes: list[Shape]) -> list[Shape]:
        """Each shape counts what its own branch evaluates, though a value may pass several branches."""
        for kind, keyword in (("object", "unevaluatedProperties"), ("array", "unevaluatedItems")):
            if keyword in node.keywords:
                rest, cause = term_of(node.keywords[keyword]), Unchecked(node.pointer, keyword)
                branched = _branches(node, kind)
                shapes = [_filled(shape, rest, cause, branched) if shape.kind == kind else shape for shape in shapes]
        return shapes

    def _both(self, left: list[Shape], right: list[Shape], cause: Unchecked) -> list[Shape]:
        if left is _ANYTHING or right is _ANYTHING:
            return right if left is _ANYTHING else left
        shapes = []
        for a in left:
            shapes += [both for b in right if a.kind == b.kind and (both := meet(a, b))]
            if len(shapes) > MAX_SHAPES * MAX_SHAPES + len(left) + len(right):
                break
        else:
            if len(left) > 1 and len(right) > 1:
                shapes = [shape for shape in _distinct(shapes) if not self._is_dead(shape)]
            if len(shapes) <= MAX_SHAPES + len(left) + len(right):
                return shapes
        return _given_up(left, cause)

    def _without(self, shapes: list[Shape], others: list[Shape], cause: Unchecked) -> list[Shape]:
        room = MAX_SHAPES + len(shapes)
        for b in others:
            result: list[Shape] = []
            for index, a in enumerate(shapes):
                ways = self._less(a, b, cause)
                fits = len(result) + len(ways) + len(shapes) - index - 1 <= room
                result += ways if fits else [loosened(a, cause)]
            shapes = result
        return shapes

    def _less(self, a: Shape, b: Shape, cause: Unchecked) -> list[Shape]:
        if a.kind != b.kind:
            return [a]
        if b is EVERY[b.kind]:
            return []
        both = meet(a, b)
        if both is None or self._is_dead(both):
            return [a]
        self._differences += not isinstance(a, Choice)  # which cannot branch
        if cause in a.loose or self._differences > _MAX_DIFFERENCES:
            return [loosened(a, cause)]
        try:
            return Difference(self.is_empty, cause).of(a, b)
        except Inexact:
            return [loosened(a, cause)]


class _Reentered(Exception):
    """A probe of a recursive schema's children came back to a term that is still being expanded."""


def _distinct(shapes: Iterable[Shape]) -> list[Shape]:
    return list(dict.fromkeys(shapes))


def _capped(before: list[Shape], split: list[Shape], cause: Unchecked) -> list[Shape]:
    """A condition may always add one branch, as each case of a switch does."""
    if len(split) > len(before) + 1:
        members = sum(len(rule.properties) for shape in split if isinstance(shape, Object) for rule in shape.rules)
        if len(split) > MAX_SHAPES or members > MAX_MEMBERS:
            return _given_up(before, cause)
    return _distinct(split)


def _is_condition(node: Node) -> bool:
    return "if" in node.keywords and node.keywords.keys() <= {"if", "then", "else"}


def _given_up(shapes: list[Shape], cause: Unchecked) -> list[Shape]:
    """Without the keyword. It may list properties that a value needs, so objects cannot be closed."""
    opened = [
        replace(shape, rules=(*shape.rules, _OPEN)) if isinstance(shape, Object) and _OPEN not in shape.rules else shape
        for shape in shapes
    ]
    return [loosened(shape, cause) for shape in opened]


def _as_test(shape: Shape) -> Shape:
    if not isinstance(shape, Object):
        return shape
    rules = tuple(replace(rule, lists=False) for rule in shape.rules)
    return replace(shape, rules=rules, required=(), tested=shape.present())


def _branches(node: Node, kind: str) -> bool:
    """Whether a shape's members may differ from those that the node evaluates."""
    plain = ("$ref", "allOf", "oneOf") if kind == "object" else ("$ref", "allOf")
    if any(keyword in _BRANCHING and keyword not in plain for keyword in node.keywords):
        return True
    return any(_branches(each, kind) for keyword in plain for each in node.keywords.get(keyword, ()))


def _filled(shape: Shape, rest: Term, cause: Unchecked, branched: bool) -> Shape:
    """With `rest` for whatever the shape is silent on."""
    if isinstance(shape, Object) and all(rule.rest is None for rule in shape.rules):
        evaluating = [rule for rule in shape.rules if rule.lists or branched]
        names: dict[str, Term] = {name: () for rule in evaluating for name in rule.properties}
        patterns = tuple((pattern, ()) for rule in shape.rules for pattern, _ in rule.patterns)
        shape = replace(shape, rules=(*shape.rules, Rule(names, patterns, rest)))
    elif isinstance(shape, Array) and shape.rest is None and not shape.contains:
        shape = replace(shape, rest=rest)
    return loosened(shape, cause) if branched else shape
