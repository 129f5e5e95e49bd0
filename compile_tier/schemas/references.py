"""Resolves `$ref` within one document, through its `$id` scopes and anchors. Nothing is ever fetched."""

from functools import cached_property
from typing import Any
from urllib.parse import unquote, urljoin

from msgspec import Struct

from admission.errors import Reason, Refusal

LATEST = 2020
_DRAFTS = {"draft-03": 3, "draft-04": 4, "draft-06": 6, "draft-07": 7}
_DATA = frozenset(["const", "enum", "default", "examples"])
_BY_NAME = frozenset(["properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"])


def invalid(pointer: str, problem: str) -> Refusal:
    return Refusal(Reason.GRAMMAR_INVALID, f"The schema is invalid at #{pointer[:300]}: {problem}.")


def below(pointer: str, step: str | int) -> str:
    return f"{pointer}/{str(step).replace('~', '~0').replace('/', '~1')}"


class Scope(Struct, frozen=True):
    """The resource that a subschema belongs to."""

    uri: str = "http://schema.invalid/"
    pointer: str = ""
    draft: int = LATEST

    def entering(self, schema: dict[str, Any], pointer: str) -> "Scope":
        if "$id" not in schema and "$schema" not in schema and "id" not in schema:
            return self
        draft = self.draft
        if isinstance(dialect := schema.get("$schema"), str):
            draft = next((number for name, number in _DRAFTS.items() if name in dialect), LATEST)
        name = _identifier(schema, draft).partition("#")[0]
        # Up to draft 7, `$ref` hides the `$id` beside it; not so where a resource declares its own draft.
        if not name or (draft <= 7 and "$ref" in schema and "$schema" not in schema):
            return Scope(self.uri, self.pointer, draft)
        return Scope(_join(self.uri, name), pointer, draft)


class Place(Struct, frozen=True):
    """A subschema, and the scope around it."""

    schema: Any
    pointer: str
    outer: Scope


def _identifier(schema: dict[str, Any], draft: int) -> str:
    name = schema.get("$id", schema.get("id") if draft in (3, 4, LATEST) else None)
    return name if isinstance(name, str) else ""


def _join(base: str, reference: str) -> str:
    try:
        return urljoin(base, reference)
    except ValueError:
        return reference


class _Index(Struct):
    resources: dict[str, str] = {}  # pointers by URI
    anchors: dict[tuple[str, str], str] = {}  # pointers by their resource's pointer and their name
    dynamic: dict[str, dict[str, str]] = {}  # the same for dynamic anchors


class References:
    def __init__(self, root: Any) -> None:
        self._root = root

    def resolve(self, reference: str, scope: Scope, pointer: str) -> Place:
        address, _, fragment = reference.partition("#")
        fragment = unquote(fragment)
        resource = self._index.resources.get(_join(scope.uri, address)) if address else scope.pointer
        if resource is None:
            raise invalid(pointer, f"{reference[:200]!r} is outside the schema, and is never fetched; inline it")
        # Real schemas often carry an `id` that their `#` references ignore, so outer resources are tried too.
        while True:
            is_path = fragment[:1] in ("", "/")
            target = resource + fragment if is_path else self._index.anchors.get((resource, fragment))
            if target is not None and (place := self.at(target)):
                return place
            if address or not resource or not (inner := self.at(resource)):
                raise invalid(pointer, f"{reference[:200]!r} points to nothing")
            resource = inner.outer.pointer

    def at(self, pointer: str) -> Place | None:
        value, walked, scope = self._root, "", Scope()
        for step in pointer.split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            if isinstance(value, dict) and key in value:
                scope, value = scope.entering(value, walked), value[key]
            elif isinstance(value, list) and key.isdecimal() and len(key) < 10 and int(key) < len(value):
                value = value[int(key)]
            else:
                return None
            walked = below(walked, key)
        return Place(value, walked, scope)

    def dynamic_anchors(self, scope: Scope) -> dict[str, str]:
        """Pointers by name. `$recursiveAnchor` has the empty name."""
        return self._index.dynamic.get(scope.pointer, {})

    @cached_property
    def _index(self) -> _Index:
        index = _Index()
        places = [Place(self._root, "", Scope())]
        for place in places:
            schema, pointer, scope = place.schema, place.pointer, place.outer
            if isinstance(schema, list):
                places += [Place(each, below(pointer, at), scope) for at, each in enumerate(schema)]
            elif isinstance(schema, dict):
                scope = scope.entering(schema, pointer)
                index.resources.setdefault(scope.uri, scope.pointer)
                dynamic = "" if schema.get("$recursiveAnchor") is True else schema.get("$dynamicAnchor")
                if isinstance(dynamic, str):
                    index.dynamic.setdefault(scope.pointer, {})[dynamic] = pointer
                for name in (schema.get("$anchor"), dynamic, _identifier(schema, scope.draft).partition("#")[2]):
                    if name and isinstance(name, str):
                        index.anchors.setdefault((scope.pointer, name), pointer)
                for key, value in schema.items():
                    if key in _BY_NAME and isinstance(value, dict):
                        inner = below(pointer, key)
                        places += [Place(each, below(inner, name), scope) for name, each in value.items()]
                    elif key not in _DATA and isinstance(value, dict | list):
                        places.append(Place(value, below(pointer, key), scope))
        return index
