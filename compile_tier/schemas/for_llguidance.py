"""What llguidance needs to be told."""

import json
from collections.abc import Collection, Iterator
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from math import floor, inf, log10, ulp

from llguidance import LLMatcher
from msgspec.structs import replace

from admission.request import Whitespace
from compile_tier.schemas.automata import combine
from compile_tier.schemas.language import Language
from compile_tier.schemas.objects import Layout
from compile_tier.schemas.orders import MAX_NAME, can_leave_out, orders
from compile_tier.schemas.patterns import matcher
from compile_tier.schemas.regex import (
    NOTHING,
    Chars,
    Named,
    Regex,
    anchored,
    either,
    escape,
    literal,
    with_leaves,
    without,
)
from compile_tier.schemas.scalars import Json, choice, interval
from compile_tier.schemas.shapes import Number, String, Term, Unchecked, causes, is_void, plain
from compile_tier.schemas.whitespace import MAX_GAP, SEPARATORS
from compile_tier.schemas.writer import Child

_NUL, _ALSO_ESCAPED = ((0, 0),), ((0x22, 0x22), (0x5C, 0x5C), (0x7F, 0x7F))
_MAX_STEP_DIGITS = 6
_SHORT = 8  # a `minLength` too small to be worth a trial with llguidance
_MAX_SHARING = 6  # names in one pattern: llguidance gives up on comparing long ones

# llguidance repeats its `whitespace_pattern` without end, so bounded whitespace has to be part of a separator.
_GAP = rf"[ \n\r\t]{{0,{MAX_GAP}}}"
_SEPARATORS = SEPARATORS | {Whitespace.FREE: (f"{_GAP},{_GAP}", f"{_GAP}:{_GAP}")}


def options(whitespace: Whitespace) -> Json:
    comma, colon = _SEPARATORS[whitespace]
    return {"item_separator": comma, "key_separator": colon, "whitespace_flexible": False}


class LLGuidance:
    def __init__(self, language: Language) -> None:
        self._language = language
        self.unchecked: set[Unchecked] = set()

    def number(self, shape: Number) -> list[Json]:
        shape = _nudged(shape)
        schema = interval(shape, self.unchecked)
        if shape.step is None:
            return [schema, *_shortened(shape)]
        if shape.step == 1:
            return [schema]
        if listed := shape.listed():
            return choice(listed, self.unchecked)
        if max(shape.step.numerator, shape.step.denominator) > 10**_MAX_STEP_DIGITS:
            self.unchecked.update(causes(shape, "multipleOf"))
            return [schema]
        # llguidance's multiples have no sign, so only the finish check knows those below zero.
        negative = replace(shape, high=(0, True)) if shape.high[0] >= 0 else shape
        steps = [step for step in _steps(shape.step) if not is_void(replace(shape, step=step))]
        sides = [] if shape.high[0] < 0 else [schema | {"multipleOf": plain(step)} for step in steps]
        if not is_void(negative):
            self.unchecked.update(causes(shape, "multipleOf"))
            sides.append(interval(negative, self.unchecked))
        return sides

    def string(self, shape: String) -> Json:
        schema: Json = {"type": "string"}
        if shape.shortest:
            schema["minLength"] = shape.shortest
        if shape.longest < 2**31:
            schema["maxLength"] = shape.longest
        self.unchecked.update(cause for pattern, cause in shape.patterns if not pattern.sound)
        # Each keyword's main regex comes first, so that lookaheads and a format's lengths are the first to go.
        ranked = [(at, regex, cause) for pattern, cause in shape.patterns for at, regex in enumerate(pattern.regexes)]
        ranked.sort(key=lambda each: (each[0] > 0, each[2].keyword == "format"))
        tests = [{"pattern": _text(regex)} for _, regex, _ in ranked]
        if any(cause.keyword != "format" for _, cause in shape.patterns):
            while len(tests) > 1 and _gives_up_on(json.dumps(schema | {"allOf": tests})):
                tests.pop()
                self.unchecked.add(ranked[len(tests)][2])
        if tests and shape.shortest > _SHORT and _gives_up_on(json.dumps(schema | {"allOf": tests})):
            del schema["minLength"]
            self.unchecked.update(causes(shape, "minLength"))
        return schema | ({"allOf": tests} if len(tests) > 1 else tests[0] if tests else {})

    def arrange(self, layout: Layout) -> list[Layout]:
        return [layout] if self._language.closed else orders(layout)

    def keys(self, layout: Layout, child: Child) -> Json:
        """llguidance keeps listed names out of a pattern's keys, but holds their values to the pattern's too.

        Further keys go by pattern where they can: a pattern's keys have one spelling, whereas as an additional
        key "\\u0061" would pass for one other than "a".
        """
        fixed = {name: term for name, term in layout.members.items() if name not in layout.roaming}
        properties = {name: _or_false(child(term)) for name, term in fixed.items()}
        if not (layout.patterns or layout.roaming) and layout.rest is None:
            return {"properties": properties, "additionalProperties": False}
        regions = [(_apart(regex, fixed), term) for regex, term in layout.patterns]
        keyed = [(_text(regex), term) for regex, term in regions if regex != NOTHING]
        keyed += self._roaming(layout)
        additional = None
        if layout.rest is not None:
            if not (layout.members or layout.barred or keyed):
                additional = child(layout.rest)
            elif (others := _other_keys(layout)) is not None:
                keyed += [] if others == _text(NOTHING) else [(others, layout.rest)]
            else:
                additional = child(layout.rest)
                self.unchecked.update(causes(layout.shape, "properties", "patternProperties", "required"))
        schema = {
            "properties": properties | dict.fromkeys(layout.barred, False),
            "additionalProperties": _or_false(additional),
        }
        return schema | {"patternProperties": {key: _or_false(child(term)) for key, term in keyed}} if keyed else schema

    def _roaming(self, layout: Layout) -> Iterator[tuple[str, Term]]:
        """Members with equal values share a pattern, as each pair of patterns costs a comparison."""
        alike: dict[object, list[str]] = {}
        for name in layout.roaming:
            alike.setdefault(self._language.identity(layout.members[name]), []).append(name)
        for names in alike.values():
            for at in range(0, len(names), _MAX_SHARING):
                yield f"^(?:{'|'.join(map(escape, names[at : at + _MAX_SHARING]))})$", layout.members[names[0]]


@lru_cache(256)
def _gives_up_on(schema: str) -> bool:
    """llguidance searches for a string that matches all of several regexes, but only for so long."""
    return "Unable to determine" in LLMatcher.validate_grammar(LLMatcher.grammar_from_lark(f"start: %json {schema}"))


def _text(regex: Regex) -> str:
    return anchored(with_leaves(regex, _guarded))


def _guarded(leaf: Regex) -> Regex:
    """llguidance lets a class that holds every control character take any escape, so that [^"] admits a quote.

    Such a class is written without NUL.
    """
    if isinstance(leaf, Chars) and without(_ALSO_ESCAPED, leaf.ranges) and leaf.ranges != _NUL:
        return Chars(without(leaf.ranges, _NUL))
    return Named(leaf.text.replace("[^", "[^\\x00")) if isinstance(leaf, Named) else leaf


def _steps(step: Fraction) -> Iterator[Fraction]:
    """llguidance wants all of a step's decimals, as in 0.50 for a step of 0.25. Coarser steps give it 0.5."""
    yield step
    for places in range(_MAX_STEP_DIGITS, 0, -1):
        if (coarser := step * (step * 10**places).denominator) != step and coarser.denominator > 1:
            yield (step := coarser)


def _or_false(schema: Json | None) -> Json | bool:
    return False if schema is None else schema


def _apart(regex: Regex, names: Collection[str]) -> Regex:
    matched = list(filter(matcher(regex), names)) if names else []
    return (matched and combine([regex], [either(*map(literal, matched))])) or regex


def _other_keys(layout: Layout) -> str | None:
    """A pattern for the keys that are left to `rest`, if a small one exists."""
    names = list(layout.members if layout.rest else layout.roaming)
    if layout.patterns:
        others = combine((), [*(regex for regex, _ in layout.patterns), *map(literal, names)])
        return _text(others) if others else None
    if not can_leave_out(names):
        return None
    return f"^{_none_of(names)}$" if names else ""


def all_but(names: Collection[str]) -> list[str]:
    """Patterns that together match every other key, except one just as long as a name too long to spell."""
    short = [name for name in names if len(name) <= MAX_NAME]
    lengths = sorted({len(name) for name in names if len(name) > MAX_NAME})
    patterns = [f"^(?s:.{{0,{length - 1}}}|.{{{length + 1},}})$" for length in lengths]
    return [f"^{_none_of(short)}$", *patterns] if short else patterns


def _none_of(names: list[str]) -> str:
    """Walks the names' trie. This is on the path of many new schemas, where an automaton would be too slow."""
    tails: dict[str, list[str]] = {}
    for name in filter(None, names):
        tails.setdefault(escape(name[0]), []).append(name[1:])
    if not tails:
        return "(?s:.+)"
    walks = "|".join(first + _none_of(rest) for first, rest in tails.items())
    guard = "\\x00" if any(name[:1] in ('"', "\\", "\x7f") for name in names) else ""  # as in _guarded
    return f"(?:[^{guard}{''.join(tails)}](?s:.*)|{walks}{'' if '' in names else '|'})"


def _nudged(shape: Number) -> Number:
    """llguidance admits a whole bound that is left out if the other is less than 1 away, as 0 in (0, 0.5]."""
    (low, above), (high, under) = shape.low, shape.high
    if high - low >= 1:
        return shape
    gap = max(10.0 ** min(floor(log10(high - low or 1)) - 1, -9), ulp(low), ulp(high))
    if above and not low % 1:
        return replace(shape, low=(low + gap, False))
    return replace(shape, high=(high - gap, False)) if under and not high % 1 else shape


def _shortened(shape: Number) -> list[Json]:
    """The values that stop short of a bound's last digit, such as 0.3 under 0.35, which llguidance's ranges miss."""
    values = []
    for bound, _ in (shape.low, shape.high):
        if abs(bound) != inf and bound % 1:
            text = f"{Decimal(repr(bound)):f}"
            values += [float(text[:end]) for end in range(text.index(".") + 1, len(text))]
    values = [value for value in dict.fromkeys(values) if shape.admits(value)]
    return [{"enum": [value + 0.0 for value in values]}] if values else []
