"""Intersects and complements small regexes, by way of the automaton of their derivatives."""

from collections.abc import Iterator
from collections.abc import Sequence as Many
from functools import lru_cache
from itertools import pairwise

from compile_tier.schemas.regex import (
    ANY_CHAR,
    EMPTY,
    NOTHING,
    Chars,
    Either,
    Look,
    Regex,
    Repeat,
    Sequence,
    either,
    merged,
    repeat,
    sequence,
)

_MAX_STATES = 120
_MAX_SIZE = 4000  # character classes in a result

_State = tuple[frozenset[Regex], ...]  # for each regex, the tails that may still match
_Edges = dict[int, dict[int, Regex]]
_START, _ACCEPT = -1, -2


class _Beyond(Exception):
    """The automaton is too large, or the regexes hold classes whose members are not known here."""


@lru_cache(1024)
def disjoint(*regexes: Regex) -> bool:
    """Whether it is certain that no text matches them all."""
    try:
        return not any(_ACCEPT in targets for targets in _explore(regexes, ()))
    except _Beyond:
        return False


def combine(matching: Many[Regex], avoiding: Many[Regex] = ()) -> Regex | None:
    """One regex for the texts that match all of `matching` and none of `avoiding`, if a small one exists."""
    return _combine(tuple(matching), tuple(avoiding))


@lru_cache(256)
def _combine(matching: tuple[Regex, ...], avoiding: tuple[Regex, ...]) -> Regex | None:
    try:
        edges = dict(enumerate(_explore(matching, avoiding)))
        edges[_START] = {0: EMPTY}
        return _eliminate(edges)
    except _Beyond:
        return None


def _explore(matching: Many[Regex], avoiding: Many[Regex]) -> Iterator[dict[int, Regex]]:
    """Each state's edges, in the order of the states' numbers."""
    states: list[_State] = [tuple(frozenset([regex]) for regex in (*matching, *avoiding))]
    numbers = {states[0]: 0}
    for state in states:
        if len(states) > _MAX_STATES:
            raise _Beyond
        steps = [[step for tail in tails for step in _steps(tail)] for tails in state]
        classes = [{chars for chars, _ in each} for each in steps]
        spans: dict[int, list[tuple[int, int]]] = {}
        for taken, ranges in _partition(frozenset().union(*classes)):
            if not any(map(taken.isdisjoint, classes[: len(matching)])):
                after = tuple([frozenset([tail for chars, tail in each if chars in taken]) for each in steps])
                if after not in numbers:
                    numbers[after] = len(states)
                    states.append(after)
                spans.setdefault(numbers[after], []).extend(ranges)
        edges: dict[int, Regex] = {target: Chars(merged(ranges)) for target, ranges in spans.items()}
        ends = [any(map(_may_end, tails)) for tails in state]
        if all(ends[: len(matching)]) and not any(ends[len(matching) :]):
            edges[_ACCEPT] = EMPTY
        yield edges


@lru_cache(1024)
def _partition(classes: frozenset[Chars]) -> list[tuple[frozenset[Chars], list[tuple[int, int]]]]:
    """All characters, grouped by the classes that they are in."""
    flips: dict[int, set[Chars]] = {}
    for chars in classes | {ANY_CHAR}:
        for low, high in chars.ranges:
            flips.setdefault(low, set()).symmetric_difference_update([chars])
            flips.setdefault(high + 1, set()).symmetric_difference_update([chars])
    groups: dict[frozenset[Chars], list[tuple[int, int]]] = {}
    inside = frozenset[Chars]()
    for start, stop in pairwise(sorted(flips)):
        if inside := inside ^ flips[start]:
            groups.setdefault(inside, []).append((start, stop - 1))
    return list(groups.items())


@lru_cache(4096)
def _may_end(regex: Regex) -> bool:
    match regex:
        case Sequence(parts):
            return all(map(_may_end, parts))
        case Either(options):
            return any(map(_may_end, options))
        case Repeat(body, low):
            return not low or _may_end(body)
    return isinstance(regex, Look)


@lru_cache(4096)
def _steps(regex: Regex) -> tuple[tuple[Chars, Regex], ...]:
    """The ways to take one character, each with what is left to match."""
    match regex:
        case Chars():
            return ((regex, EMPTY),)
        case Either(options):
            return tuple(step for option in options for step in _steps(option))
        case Repeat(body, low, high):
            rest = repeat(body, 0 if _may_end(body) else max(low - 1, 0), high and high - 1)
            return tuple((chars, sequence(tail, rest)) for chars, tail in _steps(body))
        case Sequence(parts):
            steps = []
            for index, part in enumerate(parts):
                steps += [(chars, sequence(tail, *parts[index + 1 :])) for chars, tail in _steps(part)]
                if not _may_end(part):
                    break
            return tuple(steps)
    raise _Beyond


def _eliminate(edges: _Edges) -> Regex:
    """Removes states one by one, the least connected first, until one edge spells the whole language."""
    sizes = {(source, target): 1 for source in edges for target in edges[source]}
    sources: dict[int, set[int]] = {state: set() for state in (*edges, _ACCEPT)}
    for source, target in sizes:
        sources[target].add(source)
    while len(edges) > 1:
        state = min(edges.keys() - {_START}, key=lambda each: (len(sources[each]) * len(edges[each]), -each))
        exits = edges.pop(state)
        loop = repeat(exits.pop(state, NOTHING), 0, None)
        for target in exits:
            sources[target].discard(state)
        for source in sorted(sources[state] - {state}):
            entry = edges[source].pop(state)
            for target, leave in exits.items():
                edges[source][target] = either(edges[source].get(target, NOTHING), sequence(entry, loop, leave))
                sources[target].add(source)
                pairs = (source, target), (source, state), (state, state), (state, target)
                sizes[source, target] = sum(sizes.get(pair, 0) for pair in pairs)
                if sizes[source, target] > _MAX_SIZE:
                    raise _Beyond
    return edges[_START].get(_ACCEPT, NOTHING)
