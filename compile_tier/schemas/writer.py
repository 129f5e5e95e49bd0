"""Writes a language as a JSON Schema that uses only the plainest keywords. Engines differ in the leaves."""

from collections import Counter
from collections.abc import Callable
from math import inf
from typing import Any, Protocol

from msgspec import Struct
from msgspec.json import encode

from compile_tier.schemas.language import Branch, Language
from compile_tier.schemas.objects import Layout
from compile_tier.schemas.scalars import Json, choice
from compile_tier.schemas.shapes import Array, Choice, Number, String, Term, Unchecked, plain_type

_MAX_INLINE_DEPTH = 12  # both engines' JSON parsers bound nesting
_MAX_REORDERED = 32  # branches in one union

Child = Callable[[Term | None], Json | None]  # a term's schema, to be filled in later; None if it has no value


class Written(Struct, frozen=True):
    """A schema for one engine, and what that engine's masks leave to the finish check."""

    schema: dict[str, Any]
    unchecked: tuple[Unchecked, ...]


class Dialect(Protocol):
    """What one engine needs to be told. It notes in `unchecked` whatever it cannot say."""

    unchecked: set[Unchecked]

    def number(self, shape: Number) -> list[Json]: ...

    def string(self, shape: String) -> Json: ...

    def arrange(self, layout: Layout) -> list[Layout]:
        """The layout in each order of keys that the engine admits."""

    def keys(self, layout: Layout, child: Child) -> Json:
        """The keywords that give an object's keys and their values."""


def write(language: Language, dialect: Dialect) -> Written:
    schema = _Writer(language, dialect).write()
    return Written(schema, tuple(sorted(dialect.unchecked)))


class _Writer:
    def __init__(self, language: Language, dialect: Dialect) -> None:
        self._language, self._dialect = language, dialect
        self._terms: list[Term] = []
        self._numbers: dict[Term, int] = {}
        self._bodies: list[Json] = []
        self._slots: list[list[Json]] = []  # in each body, the places that hold a child's number until the end

    def write(self) -> Json:
        self._terms.append(self._language.root)
        self._numbers[self._language.root] = 0
        for term in self._terms:
            self._slots.append([])
            self._bodies.append(self._union(self._language.branches(term)) if term else {})
        return self._linked(self._merged())

    def _merged(self) -> list[int]:
        """For each body, the one that stands for all like it: an engine pays for every mention that it reads."""
        same = list(range(len(self._bodies)))
        seen: dict[bytes, int] = {}
        for number in reversed(range(len(same))):  # children first, wherever references allow it
            for slot in self._slots[number]:
                slot["$ref"] = same[slot["$ref"]]
            same[number] = seen.setdefault(encode(self._bodies[number]), number)
        return same

    def _linked(self, same: list[int]) -> Json:
        root, definitions = same[0], Json()
        uses = Counter([root, *(same[slot["$ref"]] for number in set(same) for slot in self._slots[number])])
        queue, queued = [(root, 1)], {root}
        for number, depth in queue:
            for slot in self._slots[number]:
                child = same[slot.pop("$ref")]
                body = self._bodies[child]
                is_small = body.keys() <= {"type", "enum"} and len(body.get("enum", ())) <= 1
                is_inline = is_small or (uses[child] == 1 and depth < _MAX_INLINE_DEPTH)
                if is_inline:
                    slot |= body
                else:
                    slot["$ref"], definitions[f"d{child}"] = f"#/$defs/d{child}", body
                if child not in queued:
                    queued.add(child)
                    queue.append((child, depth + 1 if is_inline else 1))
        return self._bodies[root] | ({"$defs": definitions} if definitions else {})

    def _slot(self, term: Term) -> Json:
        if not term:
            return {}
        if (number := self._numbers.setdefault(term, len(self._terms))) == len(self._terms):
            self._terms.append(term)
        self._slots[-1].append(slot := {"$ref": number})
        return slot

    def _child(self, term: Term | None) -> Json | None:
        if term and (name := plain_type(term)):
            return {"type": name}
        return self._slot(term) if term is not None and self._language.is_inhabited(term) else None

    def _union(self, branches: list[Branch]) -> Json:
        options: list[Json] = []
        for branch in branches:
            self._dialect.unchecked.update(branch.loose)
            match branch:
                case Choice():
                    options += choice(branch, self._dialect.unchecked)
                case Number():
                    options += self._dialect.number(branch)
                case String():
                    options.append(self._dialect.string(branch))
                case Array():
                    options.append(self._array(branch))
                case Layout():
                    arranged = self._dialect.arrange(branch) if len(branches) <= _MAX_REORDERED else [branch]
                    options += map(self._object, arranged)
        options = _enums_joined(options) if len(options) > 1 else options
        return options[0] if len(options) == 1 else {"anyOf": options}

    def _array(self, shape: Array) -> Json:
        prefix: list[Json] = []
        while len(prefix) < min(len(shape.prefix), shape.most):
            if (item := self._child(shape.prefix[len(prefix)])) is None:
                break
            prefix.append(item)
        has_rest = len(shape.prefix) == len(prefix) < shape.most
        rest = self._child(shape.rest or ()) if has_rest else None
        schema: Json = {"type": "array"}
        if prefix:
            schema["prefixItems"] = prefix
        schema["items"] = False if rest is None else rest
        if shape.fewest:
            schema["minItems"] = shape.fewest
        if rest is not None and shape.most != inf:
            schema["maxItems"] = shape.most
        return schema

    def _object(self, layout: Layout) -> Json:
        schema: Json = {"type": "object"} | self._dialect.keys(layout, self._child)
        if layout.required:
            schema["required"] = [name for name in layout.members if name in layout.required]
        if layout.fewest:
            schema["minProperties"] = layout.fewest
        if layout.most != inf:
            schema["maxProperties"] = layout.most
        return schema


def _enums_joined(options: list[Json]) -> list[Json]:
    """An engine matches one long enum in a single step, but follows each option apart."""
    enums: dict[str, dict[Any, None]] = {}
    others = []
    for option in options:
        if option.keys() == {"type", "enum"}:
            enums.setdefault(option["type"], {}).update(dict.fromkeys(option["enum"]))
        else:
            others.append(option)
    return [*({"type": name, "enum": list(values)} for name, values in enums.items()), *others]
