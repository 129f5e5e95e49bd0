"""Writes a language as a JSON Schema that uses only the plainest keywords. Engines differ in the leaves."""

from collections.abc import Callable
from math import inf
from typing import Any, Protocol

from msgspec import Struct

from compile_tier.schemas.language import Branch, Language
from compile_tier.schemas.objects import Layout
from compile_tier.schemas.scalars import Json, choice
from compile_tier.schemas.shapes import Array, Choice, Number, String, Term, Unchecked

_MAX_INLINE_DEPTH = 12  # both engines' JSON parsers bound nesting
_MAX_REORDERED = 32  # branches in one union

Child = Callable[[Term | None], Json | None]  # a term's schema, to be filled in later; None if it has no value


class Form(Struct, frozen=True):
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


def write(language: Language, dialect: Dialect) -> Form:
    schema = _Writer(language, dialect).write()
    return Form(schema, tuple(sorted(dialect.unchecked)))


class _Writer:
    def __init__(self, language: Language, dialect: Dialect) -> None:
        self._language, self._dialect = language, dialect
        self._slots: dict[Term, list[Json]] = {}  # the places that wait for each term's schema
        self._queue: list[tuple[Term, int]] = []
        self._depth = 0

    def write(self) -> Json:
        root = self._slot(self._language.root)
        bodies: dict[object, tuple[Json, list[Term], bool]] = {}
        for term, depth in self._queue:
            self._depth = depth
            body = self._union(self._language.branches(term))
            is_deep = depth % _MAX_INLINE_DEPTH == 0
            # Equal patterns are written once, as an engine may build an automaton for each mention.
            key = repr(body) if body.get("type") == "string" and len(body) > 1 and "enum" not in body else term
            bodies.setdefault(key, (body, [], is_deep))[1].append(term)
        definitions: Json = {}
        for body, terms, is_deep in bodies.values():
            slots = [slot for each in terms for slot in self._slots[each]]
            is_small = body.keys() <= {"type", "enum"} and len(body.get("enum", ())) <= 1
            shared = body
            if not is_small and (len(slots) > 1 or is_deep):
                shared = {"$ref": f"#/$defs/d{len(definitions)}"}
                definitions[f"d{len(definitions)}"] = body
            for slot in slots:
                slot |= body if slot is root else shared
        return root | {"$defs": definitions} if definitions else root

    def _slot(self, term: Term) -> Json:
        slot: Json = {}
        if term:
            if term not in self._slots:
                self._queue.append((term, self._depth + 1))
            self._slots.setdefault(term, []).append(slot)
        return slot

    def _child(self, term: Term | None) -> Json | None:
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
