"""What llguidance needs to be told."""

from collections.abc import Collection, Iterator
from decimal import Decimal
from math import inf

from msgspec.structs import replace

from admission.request import Whitespace
from compile_tier.schemas.automata import combine
from compile_tier.schemas.language import Language
from compile_tier.schemas.objects import Layout
from compile_tier.schemas.orders import orders
from compile_tier.schemas.patterns import anchored, of_pattern
from compile_tier.schemas.regex import Regex, either, escape, literal
from compile_tier.schemas.scalars import Json, choice, interval
from compile_tier.schemas.shapes import Number, String, Term, Unchecked, causes, is_void, plain
from compile_tier.schemas.writer import Child

_MAX_STEP_DIGITS = 6
_MAX_SPELLED = 1000  # characters, in the names that a pattern leaves out
_MAX_SHARING = 6  # names in one pattern: llguidance gives up on comparing long ones
_MAX_NAME = 70  # regexes have a limit of nesting

# llguidance repeats its `whitespace_pattern` without end, so bounded whitespace has to be part of a separator.
_GAP = r"[ \n\r\t]{0,8}"
_SEPARATORS = {
    Whitespace.SPACED: (", ", ": "),
    Whitespace.COMPACT: (",", ":"),
    Whitespace.FREE: (f"{_GAP},{_GAP}", f"{_GAP}:{_GAP}"),
}


def options(whitespace: Whitespace) -> Json:
    comma, colon = _SEPARATORS[whitespace]
    return {"item_separator": comma, "key_separator": colon, "whitespace_flexible": False}


class LLGuidance:
    def __init__(self, language: Language) -> None:
        self._language = language
        self.unchecked: set[Unchecked] = set()

    def number(self, shape: Number) -> list[Json]:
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
        sides = [] if shape.high[0] < 0 else [schema | {"multipleOf": plain(shape.step)}]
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
        patterns = [{"pattern": text} for pattern, _ in shape.patterns for text in pattern.texts]
        if patterns:
            schema |= patterns[0] if len(patterns) == 1 else {"allOf": patterns}
        return schema

    def arrange(self, layout: Layout) -> list[Layout]:
        return [layout] if self._language.closed else orders(layout)

    def keys(self, layout: Layout, child: Child) -> Json:
        """llguidance keeps listed names out of a pattern's keys, but holds their values to the pattern's too.

        Further keys go by pattern where they can: a pattern's keys have one spelling, whereas as an additional
        key "\\u0061" would pass for one other than "a".
        """
        fixed = {name: term for name, term in layout.members.items() if name not in layout.roaming}
        properties = {name: _or_false(child(term)) for name, term in fixed.items()}
        if not layout.patterns and layout.rest is None:
            return {"properties": properties, "additionalProperties": False}
        keyed = [(anchored(_apart(regex, fixed)), term) for regex, term in layout.patterns]
        keyed += self._roaming(layout)
        additional = None
        if layout.rest is not None:
            if not (layout.members or layout.barred or keyed):
                additional = child(layout.rest)
            elif (others := _other_keys(layout)) is not None:
                keyed.append((others, layout.rest))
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


def _or_false(schema: Json | None) -> Json | bool:
    return False if schema is None else schema


def _apart(regex: Regex, names: Collection[str]) -> Regex:
    matched = list(filter(of_pattern(anchored(regex)).matches, names)) if names else []
    return (matched and combine([regex], [either(*map(literal, matched))])) or regex


def _other_keys(layout: Layout) -> str | None:
    """A pattern for the keys that are left to `rest`, if a small one exists."""
    names = list(layout.members if layout.rest else layout.roaming)
    if layout.patterns:
        others = combine((), [*(regex for regex, _ in layout.patterns), *map(literal, names)])
        return others and anchored(others)
    if sum(map(len, names)) > _MAX_SPELLED or any(len(name) > _MAX_NAME for name in names):
        return None
    return f"^{_none_of(names)}$" if names else ""


def _none_of(names: list[str]) -> str:
    """Walks the names' trie. This is on the path of many new schemas, where an automaton would be too slow."""
    tails: dict[str, list[str]] = {}
    for name in filter(None, names):
        tails.setdefault(escape(name[0]), []).append(name[1:])
    if not tails:
        return "(?s:.+)"
    walks = "|".join(first + _none_of(rest) for first, rest in tails.items())
    return f"(?:[^{''.join(tails)}](?s:.*)|{walks}{'' if '' in names else '|'})"


def _shortened(shape: Number) -> list[Json]:
    """The values that stop short of a bound's last digit, such as 0.3 under 0.35, which llguidance's ranges miss."""
    values = []
    for bound, _ in (shape.low, shape.high):
        if abs(bound) != inf and bound % 1:
            text = f"{Decimal(repr(bound)):f}"
            values += [float(text[:end]) for end in range(text.index(".") + 1, len(text))]
    values = [value for value in dict.fromkeys(values) if shape.admits(value)]
    return [{"enum": [value + 0.0 for value in values]}] if values else []
