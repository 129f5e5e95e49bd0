"""One shape less another, which is what `not`, `oneOf` and `if` come down to."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from math import inf

from msgspec.structs import replace

from compile_tier.schemas.patterns import Pattern, complement, other_than
from compile_tier.schemas.shapes import (
    NEVER,
    Array,
    Choice,
    Contains,
    Not,
    Number,
    Object,
    Shape,
    String,
    Term,
    Unchecked,
    is_void,
    join,
    loosened,
    meet,
)

_MAX_NESTED_NEGATIONS = 3  # recursive schemas would nest them without end


class Inexact(Exception):
    """No union of shapes is the difference."""


class Difference:
    """The ways in which a value of `a` can fail to be in `b`. They may overlap."""

    def __init__(self, is_empty: Callable[[Term], bool], cause: Unchecked) -> None:
        self._is_empty, self._cause = is_empty, cause

    def of(self, a: Shape, b: Shape) -> list[Shape]:
        if b.loose:  # taking away too much would lose valid values
            raise Inexact
        ways: Iterator[Shape | None]
        match a, b:
            case Choice(), Choice() | Number() | String():
                inside = set(b.values).__contains__ if isinstance(b, Choice) else b.admits
                ways = iter([replace(a, values=tuple(value for value in a.values if not inside(value)))])
            case Number(), Number() | Choice():
                ways = self._numbers(a, b)
            case String(), String() | Choice():
                ways = self._strings(a, b)
            case Array(), Array():
                ways = self._arrays(a, b)
            case Object(), Object():
                ways = self._objects(a, b)
            case _:
                raise Inexact
        return [way for way in ways if way and not is_void(way)]

    def _outside(self, a: Term, b: Term) -> Term | None:
        """What a child that obeys `a` must also obey to break `b`, or None if it cannot break it."""
        if all(part in a for part in b):
            return None
        if self._is_empty(join(a, b)):
            return None if self._is_empty(a) else ()
        if _negations(b) >= _MAX_NESTED_NEGATIONS:
            raise Inexact
        negation = (Not(b, self._cause),)
        return None if self._is_empty(join(a, negation)) else negation

    def _numbers(self, a: Number, b: Number | Choice) -> Iterator[Shape | None]:
        if isinstance(b, Choice):
            cuts = [-inf, *sorted(filter(a.admits, b.values)), inf]
            for low, high in pairwise(cuts):
                yield meet(a, Number((low, low != -inf), (high, high != inf)))
        elif b.step and (not a.step or a.step % b.step):
            if not (listed := a.listed()):
                raise Inexact
            yield from self.of(listed, b)
        else:
            if b.low[0] != -inf:
                yield meet(a, Number(high=(b.low[0], not b.low[1])))
            if b.high[0] != inf:
                yield meet(a, Number(low=(b.high[0], not b.high[1])))

    def _strings(self, a: String, b: String | Choice) -> Iterator[Shape | None]:
        def matching(pattern: Pattern | None) -> Shape | None:
            if pattern is None:
                raise Inexact
            return meet(a, String(patterns=((pattern, self._cause),)))

        if isinstance(b, Choice):
            yield matching(other_than(dict.fromkeys(filter(a.admits, b.values))))
            return
        yield replace(a, longest=min(a.longest, b.shortest - 1))
        if b.longest != inf:
            yield replace(a, shortest=max(a.shortest, int(b.longest) + 1))
        for pattern, _ in b.patterns:
            if all(pattern is not own for own, _ in a.patterns):
                yield matching(complement(pattern))

    def _arrays(self, a: Array, b: Array) -> Iterator[Shape]:
        if b.unique and not a.unique and a.most > 1:
            raise Inexact
        yield from _other_sizes(a, b)
        width = max(len(a.prefix), len(b.prefix))
        for index in range(width + 1):
            if index >= min(a.most, b.most) or (term := self._outside(a.item(index), b.item(index))) is None:
                continue
            if index < width or not term:
                yield a.narrowed(index, term)
            elif width:
                raise Inexact
            else:
                yield replace(a, fewest=max(a.fewest, 1), contains=(*a.contains, Contains(term, 1, inf, self._cause)))
        for each in b.contains:
            if each.fewest != 1 or each.most != inf:
                raise Inexact
            if none := meet(a, Array(rest=(Not(each.term, self._cause),))):
                yield none

    def _objects(self, a: Object, b: Object) -> Iterator[Shape]:
        if any(part not in a.names for part in b.names):
            raise Inexact
        present = a.present()
        yield from _other_sizes(a, b)
        for name in b.present():
            if name not in present:
                yield a.lacking(name)
        for name in dict.fromkeys([*(name for rule in a.rules + b.rules for name in rule.properties), *present]):
            if (asked := b.value(name)) and (term := self._outside(a.value(name), asked)) is not None:
                yield a.having(name, term)
        if self._may_stray(a, b):
            stray = replace(a, stray=True, fewest=max(a.fewest, 1))
            yield loosened(stray, self._cause)

    def _may_stray(self, a: Object, b: Object) -> bool:
        """Whether a key that no rule names can obey `a` and break `b`."""
        own: Term = ()
        for rule in a.rules:
            own = own if rule.patterns else join(own, rule.rest or ())
        rules = [rule for rule in b.rules if rule not in a.rules]
        terms = [term for rule in rules for term in (rule.rest or (), *(term for _, term in rule.patterns))]
        return own != NEVER and any(self._outside(own, term) is not None for term in terms)


def _other_sizes(a: Array | Object, b: Array | Object) -> Iterator[Shape]:
    if b.fewest > a.fewest:
        yield replace(a, most=min(a.most, b.fewest - 1))
    if b.most < a.most:
        yield replace(a, fewest=max(a.fewest, int(b.most) + 1))


def _negations(term: Term) -> int:
    return max((1 + _negations(part.term) for part in term if isinstance(part, Not)), default=0)
