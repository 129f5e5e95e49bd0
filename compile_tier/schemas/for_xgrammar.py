"""What XGrammar needs to be told.

XGrammar matches a `pattern` against the whole string, in one of two ways. Its quick automaton admits no
character that JSON escapes, and gets groups wrong: (ab+)? admits b. A pattern that holds a raw non-ASCII
character is instead turned into rules over the JSON text as written, so there the escapes are spelled out.
"""

from math import inf

from admission.request import Whitespace
from compile_tier.schemas.automata import combine
from compile_tier.schemas.objects import Layout
from compile_tier.schemas.orders import orders
from compile_tier.schemas.regex import (
    ANY_CHAR,
    ANYTHING,
    NOTHING,
    Chars,
    Either,
    Regex,
    Repeat,
    Sequence,
    anchored,
    either,
    literal,
    repeat,
    sequence,
    widths,
    with_leaves,
    without,
    write,
)
from compile_tier.schemas.scalars import Json, choice, interval
from compile_tier.schemas.shapes import Number, String, Unchecked, causes
from compile_tier.schemas.whitespace import MAX_GAP, SEPARATORS
from compile_tier.schemas.writer import Child

_ESCAPED = ((0, 0x1F), (0x22, 0x22), (0x5C, 0x5C))
_SHORT_ESCAPES = {8: "b", 9: "t", 10: "n", 12: "f", 13: "r", 0x22: '"', 0x5C: "\\"}
_AS_WRITTEN = "\xe9{0}"
_MAX_UNROLLED = 32  # characters; each costs the compile a walk through the vocabulary
_MAX_STEP = 1024


def options(whitespace: Whitespace) -> Json:
    if whitespace is Whitespace.FREE:
        return {"any_whitespace": True, "max_whitespace_cnt": MAX_GAP, "strict_mode": True}
    return {"any_whitespace": False, "separators": SEPARATORS[whitespace], "strict_mode": True}


class _Unspellable(Exception):
    """XGrammar cannot match the regex, or only slowly."""


class XGrammar:
    def __init__(self, closed: bool) -> None:
        self._closed = closed
        self.unchecked: set[Unchecked] = set()
        self.patterns: dict[str, None] = {}  # the caller's regexes that were written
        self.differs = False  # from llguidance's masks, in a way that `unchecked` may not show

    def number(self, shape: Number) -> list[Json]:
        schema = interval(shape, self.unchecked)
        is_bounded = len(schema) > 1
        if shape.step and shape.step != 1:
            if listed := shape.listed():
                return choice(listed, self.unchecked)
            if schema["type"] == "integer" and not is_bounded and shape.step <= _MAX_STEP:
                return [schema | {"multipleOf": int(shape.step)}]
            self.unchecked.update(causes(shape, "multipleOf"))
            self.differs = True
        self.differs |= is_bounded and schema["type"] == "number"  # such a number gets six decimals at most
        return [schema]

    def string(self, shape: String) -> Json:
        self.unchecked.update(cause for pattern, cause in shape.patterns if not pattern.sound)
        regexes = [regex for pattern, _ in shape.patterns for regex in pattern.regexes]
        shortest, longest = widths(regexes[0] if regexes else ANYTHING)
        has_lengths = shape.shortest > shortest or shape.longest < longest
        lengths = shape.lengths()
        schema: Json = {"type": "string"}
        if not (regexes or has_lengths):
            return schema
        if not regexes and shape.shortest <= _MAX_UNROLLED and not _MAX_UNROLLED < shape.longest < inf:
            return schema | {"pattern": self._pattern(lengths, is_callers=False)}
        if not regexes:  # XGrammar's own bounded string has no escapes, and lets control characters in
            self.unchecked.update(causes(shape, "minLength", "maxLength"))
            schema["minLength"] = shape.shortest
            return schema | ({"maxLength": shape.longest} if shape.longest < 2**31 else {})
        every = [*regexes, lengths] if has_lengths else regexes
        regex = every[0] if len(every) == 1 else _intersection(every)
        pattern = self._pattern(regex or regexes[0], shape.patterns[0][0].keyword == "pattern")
        if not (regex and pattern):
            self.unchecked.update(cause for _, cause in shape.patterns if len(regexes) > 1 or not pattern)
            self.unchecked.update(causes(shape, "minLength", "maxLength") if has_lengths else ())
        return schema | {"pattern": pattern} if pattern else schema

    def arrange(self, layout: Layout) -> list[Layout]:
        self.differs |= not self._closed and any(at or each.roaming for at, each in enumerate(orders(layout)))
        return [layout]

    def keys(self, layout: Layout, child: Child) -> Json:
        properties = {name: slot for name, term in layout.members.items() if (slot := child(term)) is not None}
        return {"properties": properties} | self._further(layout, child)

    def _further(self, layout: Layout, child: Child) -> Json:
        names, rest = [*layout.members, *layout.barred], layout.rest
        if not layout.patterns:
            if names and rest is not None:  # "\u0061" passes for a key other than "a"
                self.unchecked.update(causes(layout.shape, "properties", "required"))
                self.differs = True
            return {"additionalProperties": False if (slot := child(rest)) is None else slot}
        # XGrammar lets a key take any one branch, so each must leave out the others' keys.
        listed = either(*map(literal, names))
        regions = [(combine([regex], [listed]) if names else regex, term) for regex, term in layout.patterns]
        if rest is not None:
            regions.append((combine((), [listed, *(regex for regex, _ in layout.patterns)]), rest))
        slots = [(region, slot) for region, term in regions if region != NOTHING and (slot := child(term)) is not None]
        keyed = {region and self._pattern(region, True): slot for region, slot in slots}
        if None in keyed or len(keyed) < len(slots):
            self.unchecked.update(causes(layout.shape, "patternProperties", "propertyNames"))
            self.differs = True
            return {"additionalProperties": {"anyOf": [slot for _, slot in slots]}}
        return {"additionalProperties": False} | ({"patternProperties": keyed} if keyed else {})

    def _pattern(self, regex: Regex, is_callers: bool) -> str | None:
        try:
            unescaped = _unescaped(regex)
        except _Unspellable:
            return None
        if is_callers:
            self.patterns[anchored(regex)] = None
        if unescaped != regex:
            try:
                return _as_written(regex)
            except _Unspellable:
                self.differs = True
        if unescaped == NOTHING:
            return None
        return anchored(unescaped) if _is_flat(unescaped) else _as_written(unescaped)


def _intersection(regexes: list[Regex]) -> Regex | None:
    match regexes:
        case [Repeat(Chars() as chars, low, high), Repeat(body, least, most)] if body == ANY_CHAR:
            return repeat(
                chars, max(low, least), min((each for each in (high, most) if each is not None), default=None)
            )
    return combine(regexes)


def _unescaped(regex: Regex) -> Regex:
    """Only the strings in which JSON escapes nothing."""
    return with_leaves(regex, _narrowed)


def _narrowed(leaf: Regex) -> Regex:
    if not isinstance(leaf, Chars):
        raise _Unspellable
    return Chars(without(leaf.ranges, _ESCAPED))


def _is_flat(regex: Regex) -> bool:
    parts = regex.parts if isinstance(regex, Sequence) else (regex,)
    return all(isinstance(part.body if isinstance(part, Repeat) else part, Chars) for part in parts)


def _as_written(regex: Regex) -> str:
    return f"^{_AS_WRITTEN}{write(_quoted(regex))}$"


def _quoted(regex: Regex) -> Regex:
    """The regex of the JSON text. Repeats are so shaped that XGrammar can settle most tokens in advance."""
    match regex:
        case Chars():
            return either(_unescaped(regex), _escapes(regex))
        case Sequence(parts):
            return sequence(*map(_quoted, parts))
        case Either(choices):
            return either(*map(_quoted, choices))
        case Repeat(Chars() as chars, low, high) if _escapes(chars) != NOTHING:
            if max(low, high or 0) > 1:  # each counted character would cost a mask a walk through the vocabulary
                raise _Unspellable
            if high is not None:
                return repeat(_quoted(chars), low, high)
            plain = _unescaped(chars)
            run = repeat(plain, 0, None)
            escaped = sequence(_escapes(chars), run)
            return sequence(either(sequence(plain, run), escaped) if low else run, repeat(escaped, 0, None))
        case Repeat(body, low, high):
            return repeat(_quoted(body), low, high)
    raise _Unspellable


def _escapes(chars: Chars) -> Regex:
    """The escapes that json.dumps writes for these characters."""
    points = [
        point for low, high in without(chars.ranges, without(chars.ranges, _ESCAPED)) for point in range(low, high + 1)
    ]
    short = [literal(_SHORT_ESCAPES[point]) for point in points if point in _SHORT_ESCAPES]
    long = [
        sequence(literal(f"u00{row}"), either(*(literal(f"{point % 16:x}") for point in points if point // 16 == row)))
        for row in (0, 1)
    ]
    return sequence(literal("\\"), either(*short, *long))
