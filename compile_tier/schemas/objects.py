"""Lays an object out as engines need it: members in one order, then further keys by disjoint regexes."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from compile_tier.schemas.algebra import MAX_MEMBERS, MAX_SHAPES, Algebra
from compile_tier.schemas.automata import combine, disjoint
from compile_tier.schemas.regex import ANYTHING, NOTHING, Regex, either
from compile_tier.schemas.shapes import AnyOf, Choice, Object, Rule, String, Term, Unchecked, causes, join

_MAX_PATTERNS = 24  # that are compared in pairs


class Layout(Struct, frozen=True, eq=False):
    shape: Object
    members: dict[str, Term]
    required: frozenset[str]
    barred: tuple[str, ...]  # names that may not appear, even among the further keys
    patterns: tuple[tuple[Regex, Term], ...]
    rest: Term | None  # for keys that match no pattern, if there may be any
    invents: bool  # it needs a key that a closed object should not get
    loose: tuple[Unchecked, ...]
    fewest: int = 0  # counts are stated only where no member is optional
    most: float = inf
    roaming: tuple[str, ...] = ()  # optional members that stand among the further keys, in any order


def layouts(shape: Object, algebra: Algebra, closed: bool) -> list[Layout]:
    """Their union is the object."""
    rules, present = shape.rules, shape.present()
    listed = dict.fromkeys(name for rule in rules if rule.lists for name in rule.properties)
    listed |= dict.fromkeys(shape.required)
    is_silent = all(rule.rest is None for rule in rules) and not shape.names
    closes = closed and is_silent and any(rule.lists for rule in rules) and shape.fewest <= len(listed)
    invents = closes and (shape.stray or any(name not in listed for name in shape.tested))
    known = [name for rule in _outermost(rules) for name in rule.properties if rule.lists or name not in listed]
    known += present

    patterns, rest, loose = _further(shape, algebra, closes and not shape.stray)
    possible = [name for name in known if not closes or name in listed or name in present]
    if shape.names:
        keys = [each for each in algebra.shapes(shape.names) if each.kind == "string"]
        loose += tuple(cause for each in keys for cause in each.loose)
        known += [name for each in keys if isinstance(each, Choice) for name in each.values]
        possible = [name for name in known if any(_admits(each, name) for each in keys)]
        patterns, rest, exact = _named([each for each in keys if isinstance(each, String)], patterns, rest)
        loose += () if exact else causes(shape, "propertyNames")
    members = {name: shape.value(name) for name in possible}
    if len(rules) > 1:
        members = {name: term for name, term in members.items() if not algebra.is_empty(term, 0)}
    if any(name not in members for name in present):
        return []
    barred = tuple(name for name in dict.fromkeys(known) if name not in members)
    layout = Layout(shape, members, frozenset(present), barred, patterns, rest, invents, shape.loose + loose)
    if shape.fewest <= len(present) and shape.most == inf:
        return [layout]
    room = min(4 * MAX_SHAPES, MAX_MEMBERS // max(len(members), 1))
    split = list(islice(_counted(layout), room + 1)) if room >= len(members) // 4 else None
    if split is None or len(split) > room:
        return [replace(layout, loose=layout.loose + causes(shape, "minProperties", "maxProperties"))]
    return split


def _outermost(rules: tuple[Rule, ...]) -> Sequence[Rule]:
    """The rules that give the keys their order. One that only refines some names of the longest list does not."""
    if len(rules) == 1:
        return rules
    names = max((rule.properties.keys() for rule in rules if rule.lists), key=len, default=frozenset[str]())
    return [rule for rule in rules if not rule.properties.keys() < names]


def _admits(shape: object, name: str) -> bool:
    return name in shape.values if isinstance(shape, Choice) else isinstance(shape, String) and shape.admits(name)


_Patterns = tuple[tuple[Regex, Term], ...]


def _further(shape: Object, algebra: Algebra, closes: bool) -> tuple[_Patterns, Term | None, tuple[Unchecked, ...]]:
    """What keys that no rule names may be, and may hold."""
    patterns = list(dict.fromkeys(pattern for rule in shape.rules for pattern, _ in rule.patterns))

    def value(*matched: object) -> Term:
        term: Term = ()
        for rule in shape.rules:
            terms = [each for pattern, each in rule.patterns if pattern in matched]
            for each in terms or [rule.rest or ()]:
                term = join(term, each)
        return term

    rest = None if closes or algebra.is_empty(value(), 0) else value()
    if not patterns:
        return (), rest, ()
    regexes = [p.regexes[0] if len(p.regexes) == 1 else combine(p.regexes) for p in patterns]
    known = [regex for regex, pattern in zip(regexes, patterns, strict=True) if regex and pattern.sound]
    if len(known) == len(patterns):
        if len({value(pattern) for pattern in patterns} | {value(*patterns)}) == 1:
            return ((either(*known), value(*patterns)),), rest, ()
        if len(known) <= _MAX_PATTERNS and all(disjoint(*pair) for pair in combinations(known, 2)):
            return tuple(zip(known, map(value, patterns), strict=True)), rest, ()
        if len(known) <= 3:  # one region for each set of patterns that a key can match
            sets = [each for size in (1, 2, 3) for each in combinations(range(len(known)), size)]
            regions = [
                (region, value(*(patterns[at] for at in each)))
                for each in sets
                if (region := combine([known[at] for at in each], [r for at, r in enumerate(known) if at not in each]))
            ]
            if len(regions) == len(sets):
                return tuple(each for each in regions if each[0] != NOTHING), rest, ()
    terms = [each for rule in shape.rules for _, each in rule.patterns] + ([] if rest is None else [rest])
    names = either(*(p.regexes[0] if p.regexes else ANYTHING for p in patterns)) if rest is None else ANYTHING
    return ((names, (AnyOf(tuple(terms)),)),), None, causes(shape, "patternProperties")


def _named(keys: list[String], patterns: _Patterns, rest: Term | None) -> tuple[_Patterns, Term | None, bool]:
    """The further keys that `propertyNames` leaves, and whether exactly those."""
    options = []
    for each in keys:
        regexes = [regex for pattern, _ in each.patterns for regex in pattern.regexes]
        if each.shortest or each.longest != inf or not regexes:
            regexes.append(each.lengths())
        options.append(regexes[0] if len(regexes) == 1 else combine(regexes))
    exact = None not in options and all(pattern.sound for each in keys for pattern, _ in each.patterns)
    names = either(*(option or ANYTHING for option in options))
    regions = [(combine([names, regex]), term) for regex, term in patterns]
    if rest is not None:
        regions.append((combine([names], [regex for regex, _ in patterns]) if patterns else names, rest))
    if any(region is None for region, _ in regions):
        return patterns, rest, False
    return tuple((region, term) for region, term in regions if region and region != NOTHING), None, exact


def _counted(layout: Layout) -> Iterator[Layout]:
    """Decides on one optional member after another, until the counts hold whatever the others do."""
    shape, has_further = layout.shape, bool(layout.patterns) or layout.rest is not None
    pending = [layout]
    while pending:
        each = pending.pop()
        least, greatest = len(each.required), inf if has_further else len(each.members)
        if least > shape.most or greatest < shape.fewest:
            continue
        optional = [name for name in each.members if name not in each.required]
        if least >= shape.fewest and greatest <= shape.most:
            yield each
        elif least == shape.most:
            members = {name: term for name, term in each.members.items() if name in each.required}
            yield replace(each, members=members, patterns=(), rest=None)
        elif optional:
            members = {name: term for name, term in each.members.items() if name != optional[0]}
            pending.append(replace(each, members=members, barred=(*each.barred, optional[0])))
            pending.append(replace(each, required=each.required | {optional[0]}))
        else:  # a mask counts a repeated key twice
            loose = causes(shape, "minProperties") if shape.fewest > least + 1 else ()
            yield replace(each, fewest=shape.fewest, most=shape.most, loose=each.loose + loose)
