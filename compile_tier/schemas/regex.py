"""Regular expressions as trees: read from ECMA-262 syntax, and written in a subset that every engine shares."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache

from msgspec import Struct

Ranges = tuple[tuple[int, int], ...]  # of code points: sorted, apart, and with both ends included


# Trees hold no cycles, and caches keep so many that the collector's passes over them would delay a compile.
class Chars(Struct, frozen=True, cache_hash=True, gc=False):
    ranges: Ranges


class Named(Struct, frozen=True, gc=False):
    """One character from a class that uses Unicode properties, whose tables only the engines have."""

    text: str


class Sequence(Struct, frozen=True, cache_hash=True, gc=False):
    parts: tuple["Regex", ...]


class Either(Struct, frozen=True, cache_hash=True, gc=False):
    options: tuple["Regex", ...]


class Repeat(Struct, frozen=True, cache_hash=True, gc=False):
    body: "Regex"
    low: int
    high: int | None


class Look(Struct, frozen=True, gc=False):
    """Takes no text: an anchor, a word boundary, or a lookaround and its body."""

    text: str
    body: "Regex | None" = None


Regex = Chars | Named | Sequence | Either | Repeat | Look

_SCALARS: Ranges = ((0, 0xD7FF), (0xE000, 0x10FFFF))


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    out: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if out and low <= out[-1][1] + 1:
            out[-1] = (out[-1][0], max(high, out[-1][1]))
        else:
            out.append((low, high))
    return tuple(out)


def without(ranges: Ranges, holes: Ranges) -> Ranges:
    out = []
    for low, high in ranges:
        for start, end in holes:
            if start <= high and end >= low:
                if start > low:
                    out.append((low, start - 1))
                low = end + 1
        if low <= high:
            out.append((low, high))
    return tuple(out)


EMPTY, NOTHING, ANY_CHAR = Sequence(()), Chars(()), Chars(_SCALARS)
ANYTHING = Repeat(ANY_CHAR, 0, None)
START, END = Look("^"), Look("$")


def sequence(*parts: Regex) -> Regex:
    flat = [each for part in parts for each in (part.parts if isinstance(part, Sequence) else (part,))]
    if NOTHING in flat:
        return NOTHING
    return flat[0] if len(flat) == 1 else Sequence(tuple(flat))


def either(*options: Regex) -> Regex:
    flat = dict.fromkeys(each for one in options for each in (one.options if isinstance(one, Either) else (one,)))
    chars = merged(span for each in flat if isinstance(each, Chars) for span in each.ranges)
    kept: list[Regex] = [Chars(chars)] if chars else []
    kept += [each for each in flat if not isinstance(each, Chars)]
    return NOTHING if not kept else kept[0] if len(kept) == 1 else Either(tuple(kept))


def repeat(body: Regex, low: int, high: int | None) -> Regex:
    if high == 0 or body == EMPTY or (body == NOTHING and not low):
        return EMPTY
    return body if body == NOTHING or low == high == 1 else Repeat(body, low, high)


def literal(text: str) -> Regex:
    return sequence(*(Chars(((ord(char), ord(char)),)) for char in text))


@lru_cache(4096)
def with_leaves(regex: Regex, change: Callable[[Chars | Named | Look], Regex]) -> Regex:
    """Subtrees repeat, so `change` may see a leaf only once."""
    match regex:
        case Sequence(parts):
            return sequence(*(with_leaves(part, change) for part in parts))
        case Either(options):
            return either(*(with_leaves(option, change) for option in options))
        case Repeat(body, low, high):
            return repeat(with_leaves(body, change), low, high)
    return change(regex)


@lru_cache(4096)
def widths(regex: Regex) -> tuple[int, float]:
    """The lengths of the shortest and the longest match."""
    match regex:
        case Sequence(parts):
            spans = [widths(part) for part in parts]
            return sum(low for low, _ in spans), sum(high for _, high in spans)
        case Either(options):
            spans = [widths(option) for option in options]
            return min(low for low, _ in spans), max(high for _, high in spans)
        case Repeat(body, low, high):
            shortest, longest = widths(body)
            return shortest * low, longest and longest * (float("inf") if high is None else high)
    return (0, 0) if isinstance(regex, Look) else (1, 1)


@lru_cache(4096)
def write(regex: Regex) -> str:
    match regex:
        case Chars(ranges):
            if len(ranges) == 1 and ranges[0][0] == ranges[0][1]:
                return _char(ranges[0][0])
            return f"[{_spans(ranges)}]" if ranges else f"[^{_spans(((0, 0x10FFFF),))}]"
        case Sequence(parts):
            return "".join(map(write, parts))
        case Either(options):
            return f"(?:{'|'.join(map(write, options))})"
        case Repeat(body, low, high):
            inner = write(body) if isinstance(body, Chars | Named | Either) else f"(?:{write(body)})"
            counts = f"{{{low}}}" if low == high else f"{{{low},{'' if high is None else high}}}"
            return inner + {"{0,}": "*", "{1,}": "+", "{0,1}": "?"}.get(counts, counts)
        case Look(text, body) if body is not None:
            return f"({text}{write(body)})"
    return regex.text


def anchored(regex: Regex) -> str:
    return f"^{write(regex)}$"


def escape(text: str) -> str:
    return text if text.isascii() and text.isalnum() else "".join(_char(ord(char)) for char in text)


def _spans(ranges: Ranges) -> str:
    return "".join(_char(low) if low == high else f"{_char(low)}-{_char(high)}" for low, high in ranges)


def _char(point: int) -> str:
    """Never as \\xNN, which XGrammar extends over the hex digits that follow."""
    if point < 0x80 and (chr(point).isalnum() or chr(point) == "_"):
        return chr(point)
    return f"\\u{point:04x}" if point <= 0xFFFF else f"\\u{{{point:x}}}"


_SPACES = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"
_CLASSES: dict[str, Ranges] = {
    "d": ((48, 57),),
    "w": ((48, 57), (65, 90), (95, 95), (97, 122)),
    "s": merged([(0x2000, 0x200A), *((ord(char), ord(char)) for char in _SPACES)]),
}
_CLASSES |= {name.upper(): without(_SCALARS, ranges) for name, ranges in _CLASSES.items()}
_DOT = Chars(without(_SCALARS, ((10, 10), (13, 13), (0x2028, 0x2029))))
_CONTROLS = {"t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "0": 0, "b": 8}
_ANCHORS = {"^": START, "\\A": START, "$": END, "\\z": END, "\\Z": END, "\\b": Look("\\b"), "\\B": Look("\\B")}

_ANCHOR = re.compile(r"[$^]|\\[AzZbB]")
_COUNT = re.compile(r"(?:([*+?])|\{(\d+)(,?)(\d*)\}|\{,(\d+)\})\??")
_GROUP = re.compile(r"\((?:\?:|\?P?<\w+>|(\?<?[=!])|(?!\?))")
_PAIR = re.compile(r"\\u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_HEX = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|[ux]\{(10[0-9a-fA-F]{4}|[0-9a-fA-F]{1,5})\})")
_PROPERTY = re.compile(r"\\[pP](?:\{[\w=]+\}|[A-Z])")
_CONTROL = re.compile(r"\\c([A-Za-z])")
_POSIX = re.compile(r"\[:\^?[a-z]+:\]")


def parse(source: str) -> Regex:
    """Raises ValueError for bad syntax, and for what has no tree: backreferences and inline flags."""
    parser = _Parser(source)
    regex = parser.options()
    if parser.at < len(source):
        raise ValueError("a ')' closes no group")
    return regex


class _Parser:
    def __init__(self, source: str) -> None:
        self.source, self.at = source, 0

    def options(self) -> Regex:
        options = [self._sequence()]
        while self._skip("|"):
            options.append(self._sequence())
        return either(*options)

    def _skip(self, text: str) -> bool:
        found = self.source.startswith(text, self.at)
        self.at += len(text) * found
        return found

    def _take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        if found := token.match(self.source, self.at):
            self.at = found.end()
        return found

    def _sequence(self) -> Regex:
        parts = []
        while self.source[self.at : self.at + 1] not in "|)":
            part = self._atom()
            if count := self._take(_COUNT):
                sign, low, comma, high, at_most = count.groups()
                most = high or at_most or (None if comma else low)
                if most and int(most) < int(low or 0):
                    raise ValueError("a count's bounds are out of order")
                limit = 1 if sign == "?" else int(most) if most else None
                part = repeat(part, int(low or sign == "+"), limit)
            parts.append(part)
        return sequence(*parts)

    def _atom(self) -> Regex:
        if anchor := self._take(_ANCHOR):
            return _ANCHORS[anchor[0]]
        if group := self._take(_GROUP):
            body = self.options()
            if not self._skip(")"):
                raise ValueError("a group is not closed")
            return Look(group[1], body) if group[1] else body
        if self.source[self.at] == "(" or self._take(_COUNT):
            raise ValueError("a group or a count is of an unknown kind")
        if self._skip("."):
            return _DOT
        if self._skip("["):
            return self._class()
        item = self._item()
        if isinstance(item, str):
            return Named(item)
        return _scalars([(item, item)] if isinstance(item, int) else item)

    def _class(self) -> Regex:
        negated = self._skip("^")
        ranges: list[tuple[int, int]] = []
        names = ""
        while not self._skip("]"):
            if self._take(_POSIX):
                raise ValueError("a class is of an unknown kind")
            items = [self._item()]
            if not self.source.startswith("-]", self.at) and self._skip("-"):
                items += [ord("-"), self._item()]
            match items:
                case [int(low), _, int(high)]:
                    if low > high:
                        raise ValueError("a range is out of order")
                    ranges.append((low, high))
                case _:  # the dash in [\w-.] is a dash
                    for item in items:
                        if isinstance(item, str):
                            names += item
                        else:
                            ranges += [(item, item)] if isinstance(item, int) else item
        chars = _scalars(ranges)
        if names:
            return Named(f"[{'^' * negated}{_spans(chars.ranges)}{names}]")
        return Chars(without(_SCALARS, chars.ranges)) if negated else chars

    def _item(self) -> int | Ranges | str:
        """One code point, a class escape's ranges, or a Unicode property's text."""
        escaped = self.source.startswith("\\", self.at)
        if escaped:
            if found := self._take(_PAIR):
                return ord(bytes.fromhex(found[1] + found[2]).decode("utf-16-be"))
            if found := self._take(_HEX):
                return int(found[1] or found[2] or found[3], 16)
            if found := self._take(_PROPERTY):
                return found[0]
            if found := self._take(_CONTROL):
                return ord(found[1]) % 32
        self.at += 1 + escaped
        if self.at > len(self.source):
            raise ValueError("the pattern ends early")
        char = self.source[self.at - 1]
        if not (escaped and char.isascii() and char.isalnum()):
            return ord(char)
        if char not in _CLASSES and char not in _CONTROLS:
            raise ValueError(f"\\{char} is not a known escape")
        return _CLASSES[char] if char in _CLASSES else _CONTROLS[char]


def _scalars(ranges: Iterable[tuple[int, int]]) -> Chars:
    return Chars(without(merged(ranges), ((0xD800, 0xDFFF),)))
