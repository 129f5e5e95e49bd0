"""Sets of JSON values of one type. A schema is a union of such shapes.

A shape describes its children by terms, which are expanded only on demand, so recursion needs no care here.
"""

from fractions import Fraction
from math import ceil, floor, gcd, inf, lcm
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from compile_tier.schemas.automata import disjoint
from compile_tier.schemas.document import Node
from compile_tier.schemas.patterns import Pattern
from compile_tier.schemas.regex import ANY_CHAR, Regex, repeat

_MAX_LISTED_NUMBERS = 256

_Part = TypeVar("_Part")


class Unchecked(Struct, frozen=True, order=True):
    """A keyword that an engine's masks do not enforce, and that is left to the finish check."""

    pointer: str  # of the subschema that holds it, in the caller's schema
    keyword: str


class Not(Struct, frozen=True, cache_hash=True):
    term: "Term"
    cause: Unchecked  # what to report if the negation cannot be exact


class AnyOf(Struct, frozen=True):
    terms: tuple["Term", ...]


Term = tuple[Node | Not | AnyOf, ...]  # all must hold, so the empty term is any value
NEVER: Term = (Node("", never=True),)


def term_of(node: Node) -> Term:
    while len(node.keywords) == 1 and len(targets := node.keywords.get("$ref", ())) == 1:
        node = targets[0]
    return (node,) if node.keywords or node.never else ()


def plain_type(term: Term) -> str | None:
    """The scalar type, if that is all that the term says. Most terms are such, and need no expanding."""
    if len(term) == 1 and isinstance(node := term[0], Node) and len(node.keywords) == 1:
        types: list[str] = node.keywords.get("type", [])
        if len(types) == 1 and types[0] not in ("object", "array"):
            return types[0]
    return None


def join(first: tuple[_Part, ...], second: tuple[_Part, ...]) -> tuple[_Part, ...]:
    """The parts of both, each once. For terms, that is the values that obey both."""
    return tuple(dict.fromkeys(first + second)) if first and second else first or second


class Choice(Struct, frozen=True, eq=False):
    """Listed scalars of one type."""

    kind: str
    values: tuple[Any, ...]
    nodes: tuple[Node, ...] = ()  # where its keywords are
    loose: tuple[Unchecked, ...] = ()  # on every shape: what it holds more values than it should for


class Number(Struct, frozen=True, eq=False):
    low: tuple[float, bool] = (-inf, False)  # the flag says that the bound itself is left out
    high: tuple[float, bool] = (inf, False)
    step: Fraction | None = None  # 1 for integers
    nodes: tuple[Node, ...] = ()
    loose: tuple[Unchecked, ...] = ()
    kind: str = "number"

    def admits(self, value: float) -> bool:
        (low, above), (high, under) = self.low, self.high
        within = (low < value if above else low <= value) and (value < high if under else value <= high)
        return within and not (self.step and exact(value) % self.step)

    def multiples(self) -> tuple[float, float]:
        """The least and the greatest value, in steps."""
        (low, above), (high, under), step = self.low, self.high, self.step or 1
        first = low if low == -inf else floor(exact(low) / step) + 1 if above else ceil(exact(low) / step)
        last = high if high == inf else ceil(exact(high) / step) - 1 if under else floor(exact(high) / step)
        return first, last

    def listed(self) -> Choice | None:
        """The same values one by one, if they are few."""
        first, last = self.multiples()
        if not self.step or last > first + _MAX_LISTED_NUMBERS or first == -inf:
            return None
        values = (self.step * count for count in range(int(first), int(last) + 1))
        return Choice("number", tuple(filter(self.admits, map(plain, values))), self.nodes, self.loose)


class String(Struct, frozen=True, eq=False):
    shortest: int = 0
    longest: float = inf
    patterns: tuple[tuple[Pattern, Unchecked], ...] = ()
    nodes: tuple[Node, ...] = ()
    loose: tuple[Unchecked, ...] = ()
    kind: str = "string"

    def admits(self, value: str) -> bool:
        return self.shortest <= len(value) <= self.longest and all(p.matches(value) for p, _ in self.patterns)

    def lengths(self) -> Regex:
        """Every string within the bounds."""
        return repeat(ANY_CHAR, self.shortest, None if self.longest == inf else int(self.longest))


class Contains(Struct, frozen=True):
    term: Term
    fewest: int
    most: float
    cause: Unchecked


class Array(Struct, frozen=True, eq=False):
    prefix: tuple[Term, ...] = ()
    rest: Term | None = None  # None where the schema is silent
    fewest: int = 0
    most: float = inf
    unique: tuple[Unchecked, ...] = ()  # the keywords that ask for it
    contains: tuple[Contains, ...] = ()
    nodes: tuple[Node, ...] = ()
    loose: tuple[Unchecked, ...] = ()
    kind: str = "array"

    def item(self, index: int) -> Term:
        return self.prefix[index] if index < len(self.prefix) else self.rest or ()

    def narrowed(self, index: int, term: Term) -> "Array":
        """With an item at this index, which also obeys the term."""
        prefix = [self.item(at) for at in range(max(index + 1, len(self.prefix)))]
        prefix[index] = join(prefix[index], term)
        return replace(self, prefix=tuple(prefix), fewest=max(self.fewest, index + 1))


class Rule(Struct, frozen=True, eq=False):
    """What one subschema says of an object's members. Its `rest` sees only its own names and patterns."""

    properties: dict[str, Term]
    patterns: tuple[tuple[Pattern, Term], ...] = ()
    rest: Term | None = None  # None where the schema is silent
    lists: bool = False  # the author lists these properties; a condition only tests them

    def value(self, name: str) -> Term:
        term = self.properties.get(name)
        for pattern, each in self.patterns:
            if pattern.matches(name):
                term = join(term or (), each)
        return (self.rest or ()) if term is None else term


class Object(Struct, frozen=True, eq=False):
    rules: tuple[Rule, ...] = ()
    required: tuple[str, ...] = ()
    tested: tuple[str, ...] = ()  # keys that a condition or a negation needs, though the author asked for none
    stray: bool = False  # a negation needs some key that no rule names
    names: Term = ()
    fewest: int = 0
    most: float = inf
    nodes: tuple[Node, ...] = ()
    loose: tuple[Unchecked, ...] = ()
    kind: str = "object"

    def value(self, name: str) -> Term:
        term: Term = ()
        for rule in self.rules:
            if name in rule.properties or rule.patterns or rule.rest:
                term = join(term, rule.value(name))
        return term

    def present(self) -> tuple[str, ...]:
        return join(self.required, self.tested)

    def having(self, name: str, term: Term = ()) -> "Object":
        rules = (*self.rules, Rule({name: term})) if term else self.rules
        return replace(self, rules=rules, tested=join(self.tested, (name,)))

    def lacking(self, name: str) -> "Object":
        return replace(self, rules=(*self.rules, Rule({name: NEVER})))


Shape = Choice | Number | String | Array | Object

EVERY: dict[str, Shape] = {
    "object": Object(),
    "array": Array(),
    "string": String(),
    "number": Number(),
    "boolean": Choice("boolean", (True, False)),
    "null": Choice("null", (None,)),
}


def exact(number: float) -> Fraction:
    """The number as it was written: 0.1 is a tenth."""
    return Fraction(number if isinstance(number, int) else repr(number))


def plain(number: Fraction) -> float:
    return int(number) if number.denominator == 1 else float(number)


def causes(shape: Shape, *keywords: str) -> tuple[Unchecked, ...]:
    """Where these keywords stand, of those that made the shape."""
    found = (Unchecked(node.pointer, node.spelling(k)) for node in shape.nodes for k in keywords if k in node.keywords)
    # A bound that no keyword states comes from negating another.
    return tuple(found) or (Unchecked(shape.nodes[0].pointer if shape.nodes else "", "not"),)


def loosened(shape: Shape, *loose: Unchecked) -> Shape:
    return replace(shape, loose=join(shape.loose, loose)) if loose else shape


def meet(a: Shape, b: Shape) -> Shape | None:
    """The values in both of two shapes of one kind, or None if there are plainly none."""
    if a is b or b is EVERY[a.kind]:
        return a
    if a is EVERY[a.kind]:
        return b
    both: Shape
    match a, b:
        case Object(), Object():
            both = Object(
                join(a.rules, b.rules),
                join(a.required, b.required),
                join(a.tested, b.tested),
                a.stray or b.stray,
                join(a.names, b.names),
                max(a.fewest, b.fewest),
                min(a.most, b.most),
                join(a.nodes, b.nodes),
            )
        case Choice(), Choice():
            others = set(b.values)
            both = Choice(a.kind, tuple(value for value in a.values if value in others), a.nodes)
        case (Choice() as choice, Number() | String() as test) | (Number() | String() as test, Choice() as choice):
            both = Choice(a.kind, tuple(filter(test.admits, choice.values)), choice.nodes)
        case Number(), Number():
            high = min(a.high, b.high, key=lambda bound: (bound[0], not bound[1]))
            both = Number(max(a.low, b.low), high, _common_step(a.step, b.step), a.nodes + b.nodes)
        case String(), String():
            patterns = join(a.patterns, b.patterns)
            known = [regex for pattern, _ in patterns if pattern.complete for regex in pattern.regexes]
            if a.patterns and b.patterns and len(known) > 1 and disjoint(*known):
                return None
            both = String(max(a.shortest, b.shortest), min(a.longest, b.longest), patterns, a.nodes + b.nodes)
        case Array(), Array():
            both = Array(
                tuple(join(a.item(at), b.item(at)) for at in range(max(len(a.prefix), len(b.prefix)))),
                b.rest if a.rest is None else join(a.rest, b.rest or ()),
                max(a.fewest, b.fewest),
                min(a.most, b.most),
                a.unique + b.unique,
                join(a.contains, b.contains),
                a.nodes + b.nodes,
            )
        case _:
            return None
    return None if is_void(both) else loosened(both, *a.loose, *b.loose)


def is_void(shape: Shape) -> bool:
    """Whether the shape's own bounds leave no value, whatever its children are."""
    match shape:
        case Object():
            return max(shape.fewest, len(shape.present())) > shape.most
        case Choice():
            return not shape.values
        case Number(low=(low, above), high=(high, under)):
            if shape.step:
                first, last = shape.multiples()
                return first > last
            return low > high or (low == high and (above or under))
        case String():
            shortest = max([shape.shortest, *(pattern.shortest for pattern, _ in shape.patterns)])
            return shortest > min([shape.longest, *(p.longest for p, _ in shape.patterns if p.complete)])
        case Array():
            return shape.fewest > shape.most


def _common_step(a: Fraction | None, b: Fraction | None) -> Fraction | None:
    return Fraction(lcm(a.numerator, b.numerator), gcd(a.denominator, b.denominator)) if a and b else a or b
