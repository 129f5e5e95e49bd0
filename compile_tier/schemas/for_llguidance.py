"""What llguidance needs to be told."""

from decimal import Decimal
from math import inf

from msgspec.structs import replace

from admission.request import Whitespace
from compile_tier.schemas.objects import Layout
from compile_tier.schemas.patterns import anchored
from compile_tier.schemas.regex import Regex
from compile_tier.schemas.scalars import Json, choice, interval
from compile_tier.schemas.shapes import Number, String, Unchecked, causes, is_void, plain

_MAX_STEP_DIGITS = 6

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
    def __init__(self) -> None:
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

    def further(self, layout: Layout, patterns: list[tuple[Regex, Json | None]], rest: Json | None) -> Json:
        if not patterns and rest is None:
            return {"additionalProperties": False}
        barred = dict.fromkeys([*layout.members, *layout.barred], False)
        keyed = {anchored(regex): False if value is None else value for regex, value in patterns}
        if barred and not patterns:
            # As an additional key, "\u0061" would pass for one other than "a". A pattern's keys have one spelling.
            keyed, rest = {"": False if rest is None else rest}, None
        schema = {"properties": barred, "additionalProperties": False if rest is None else rest}
        return schema | {"patternProperties": keyed} if keyed else schema


def _shortened(shape: Number) -> list[Json]:
    """The values that stop short of a bound's last digit, such as 0.3 under 0.35, which llguidance's ranges miss."""
    values = []
    for bound, _ in (shape.low, shape.high):
        if abs(bound) != inf and bound % 1:
            text = f"{Decimal(repr(bound)):f}"
            values += [float(text[:end]) for end in range(text.index(".") + 1, len(text))]
    values = [value for value in dict.fromkeys(values) if shape.admits(value)]
    return [{"enum": [value + 0.0 for value in values]}] if values else []
