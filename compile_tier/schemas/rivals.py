"""Finds the branches of a `oneOf` that may share a value, without comparing every pair."""

from collections.abc import Callable
from typing import Any

from compile_tier.schemas.document import Node
from compile_tier.schemas.shapes import Choice, Object, Shape, Term

_Mark = tuple[str, Any]  # a listed value and its type


class Rivals:
    """Indexes shapes by their listed values, and objects by those of the property that best tells them apart."""

    def __init__(self, branches: list[list[Shape]], expand: Callable[[Term], list[Shape] | None]) -> None:
        self._expand = expand
        self._shapes = [(index, shape) for index, branch in enumerate(branches) for shape in branch]
        self._tag = _tag([shape for _, shape in self._shapes if isinstance(shape, Object)])
        self._of_kind: dict[str, list[int]] = {}
        self._marked: dict[tuple[str, _Mark | None], list[int]] = {}
        for at, (_, shape) in enumerate(self._shapes):
            self._of_kind.setdefault(shape.kind, []).append(at)
            for mark in self._marks(shape) or (None,):
                self._marked.setdefault((shape.kind, mark), []).append(at)

    def of(self, shapes: list[Shape], branch: int) -> list[Shape]:
        """The other branches' shapes, less those that cannot overlap these."""
        found: set[int] = set()
        for shape in shapes:
            is_untagged = isinstance(shape, Object) and self._tag not in shape.present()
            if is_untagged or not (marks := self._marks(shape)):
                found.update(self._of_kind.get(shape.kind, ()))
            else:
                found.update(at for mark in (None, *marks) for at in self._marked.get((shape.kind, mark), ()))
        return [shape for index, shape in map(self._shapes.__getitem__, sorted(found)) if index != branch]

    def _marks(self, shape: Shape) -> list[_Mark]:
        """Nothing, unless every value of the shape has one of them."""
        options = self._expand(shape.value(self._tag)) if isinstance(shape, Object) and self._tag else [shape]
        choices = [each for each in options or () if isinstance(each, Choice)]
        return [(each.kind, value) for each in choices for value in each.values] if choices == options else []


def _tag(objects: list[Object]) -> str | None:
    listings: dict[str, set[str]] = {}
    for rule in dict.fromkeys(rule for shape in objects for rule in shape.rules):
        for name, term in rule.properties.items():
            if term and isinstance(node := term[0], Node) and ("const" in node.keywords or "enum" in node.keywords):
                listings.setdefault(name, set()).add(repr(node.keywords.get("const", node.keywords.get("enum"))))
    return max(listings, key=lambda name: len(listings[name]), default=None)
