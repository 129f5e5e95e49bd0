"""A `pattern` or a `format`: an exact test of a string, and the regexes that stand for it in a mask."""

from collections.abc import Callable, Collection
from functools import lru_cache

from msgspec import Struct

from compile_tier.schemas.automata import combine
from compile_tier.schemas.formats import FORMATS
from compile_tier.schemas.matching import build, searcher
from compile_tier.schemas.regex import (
    ANYTHING,
    EMPTY,
    END,
    START,
    Either,
    Look,
    Regex,
    Sequence,
    anchored,
    either,
    literal,
    parse,
    sequence,
    widths,
    with_leaves,
)


class Pattern(Struct, frozen=True, eq=False):
    keyword: str
    matches: Callable[[str], bool]
    regexes: tuple[Regex, ...]  # each must match the whole string
    shortest: int
    longest: float
    sound: bool  # the regexes admit no invalid string
    complete: bool  # they admit every valid one


def _pattern(
    keyword: str, matches: Callable[[str], bool], regexes: list[Regex], sound: bool = True, complete: bool = True
) -> Pattern:
    spans = [widths(regex) for regex in regexes or [ANYTHING]]
    shortest, longest = max(low for low, _ in spans), min(high for _, high in spans)
    return Pattern(keyword, matches, tuple(regexes), shortest, longest, sound, complete)


def matcher(regex: Regex) -> Callable[[str], bool]:
    return searcher(anchored(regex))


@lru_cache(1024)
def of_pattern(source: str) -> Pattern:
    matches = searcher(source)
    try:
        tree = parse(source)
    except ValueError:
        return _pattern("pattern", matches, [], sound=False)
    regexes, sound = [], True
    # Lookaheads that follow the opening anchor are further conditions on the whole string.
    parts = list(tree.parts) if isinstance(tree, Sequence) else [tree]
    while parts[:1] == [START] and len(parts) > 1 and isinstance(look := parts[1], Look) and look.body:
        del parts[1]
        ahead, exact = _whole(sequence(START, look.body))
        if look.text == "?=":
            regexes.append(ahead)
        elif look.text == "?!" and exact and (others := combine((), [ahead])):
            regexes.append(others)
        else:
            exact = False
        sound &= exact
    whole, exact = _whole(sequence(*parts))
    return _pattern("pattern", matches, [whole, *regexes], sound and exact)


@lru_cache(len(FORMATS))
def of_format(name: str) -> Pattern:
    regexes = [parse(source) for source in FORMATS[name]]
    complete = name in ("ipv4", "uuid", "json-pointer", "regex")
    return _pattern("format", build({"format": name}).is_valid, regexes, bool(regexes), complete)


def other_than(strings: Collection[str]) -> Pattern | None:
    """Every string but these, if a small regex says so."""
    others = combine((), [either(*map(literal, strings))])
    return _pattern("not", lambda text: text not in strings, [others]) if others else None


@lru_cache(256)
def complement(pattern: Pattern) -> Pattern | None:
    """Every string that the pattern does not match, if a small regex says so."""
    if not (pattern.sound and pattern.complete):
        return None
    pieces = [combine((), [regex]) for regex in pattern.regexes]
    if None in pieces:
        return None
    return _pattern("not", lambda text: not pattern.matches(text), [either(*filter(None, pieces))])


def _whole(search: Regex) -> tuple[Regex, bool]:
    """The strings in which a search succeeds, and whether exactly those: a dropped assertion lets in more."""
    dropped = []

    def plain(leaf: Regex) -> Regex:
        if isinstance(leaf, Look):
            dropped.append(leaf)
            return EMPTY
        return leaf

    return with_leaves(_padded(_padded(search, START), END), plain), not dropped


def _padded(regex: Regex, anchor: Look) -> Regex:
    """Takes the anchor off one side, and lets any text stand on that side where there was none."""
    if regex == anchor:
        return EMPTY
    if isinstance(regex, Either):
        return either(*(_padded(option, anchor) for option in regex.options))
    step = 1 if anchor == START else -1
    edge, *rest = ((regex.parts or (EMPTY,)) if isinstance(regex, Sequence) else (regex,))[::step]
    if edge == anchor and anchor in rest[:1]:
        return _padded(sequence(*rest[::step]), anchor)
    padded = _padded(edge, anchor) if _holds(edge, anchor) else sequence(*(ANYTHING, edge)[::step])
    return sequence(*(padded, *rest)[::step])


def _holds(regex: Regex, anchor: Look) -> bool:
    """Whether the anchor stands at that side of the regex, in any of its options."""
    if isinstance(regex, Either):
        return any(_holds(option, anchor) for option in regex.options)
    if isinstance(regex, Sequence) and regex.parts:
        return _holds(regex.parts[0 if anchor == START else -1], anchor)
    return regex == anchor
