"""A schema's values as unions of branches that an engine can follow, with every dead branch cut away."""

from collections.abc import Iterator

from compile_tier.schemas.algebra import Algebra
from compile_tier.schemas.arrays import plain_arrays
from compile_tier.schemas.document import Node
from compile_tier.schemas.objects import Layout, layouts
from compile_tier.schemas.references import invalid
from compile_tier.schemas.shapes import Array, Choice, Number, Object, String, Term, plain_type, term_of

Branch = Choice | Number | String | Array | Layout


class Language:
    """Refuses a schema that no value obeys."""

    def __init__(self, root: Node, closed: bool) -> None:
        self.root = term_of(root)
        self.closed = closed
        self._algebra = Algebra()
        self._candidates: dict[Term, list[Branch]] = {}
        self._inhabited: dict[Term, bool] = {(): True}
        if not self.is_inhabited(self.root):
            raise invalid(self._blame(self.root, set()), "no value can satisfy it")

    def branches(self, term: Term) -> list[Branch]:
        """Those of a term that is inhabited."""
        if len(candidates := self._of(term)) == 1:
            return candidates
        alive = [each for each in candidates if all(map(self._any_inhabited, _needs(each)))]
        if any(isinstance(each, Layout) and not each.invents for each in alive):
            return [each for each in alive if not (isinstance(each, Layout) and each.invents)]
        return alive

    def identity(self, term: Term) -> object:
        """Equal for terms that plainly have the same values, such as two that say only `"type": "string"`."""
        return tuple(self._algebra.shapes(term))

    def is_inhabited(self, term: Term) -> bool:
        """Whether some finite value obeys the term: a recursion with no way out has none."""
        while term not in self._inhabited:
            known, visited = len(self._inhabited), set[Term]()
            if not self._search(term, visited) and len(self._inhabited) == known:
                self._inhabited |= dict.fromkeys(visited, False)
        return self._inhabited[term]

    def _any_inhabited(self, terms: list[Term]) -> bool:
        return any(map(self.is_inhabited, terms))

    def _search(self, term: Term, visited: set[Term]) -> bool:
        """One pass towards the least fixed point. A failure is final only in a pass that learns nothing."""
        if plain_type(term):
            self._inhabited[term] = True
        if term in self._inhabited or term in visited:
            return self._inhabited.get(term, False)
        visited.add(term)
        for branch in self._of(term):
            if all(any(self._search(each, visited) for each in need) for need in _needs(branch)):
                self._inhabited[term] = True
                return True
        return False

    def _of(self, term: Term) -> list[Branch]:
        if (branches := self._candidates.get(term)) is None:
            branches = self._candidates[term] = []
            for shape in self._algebra.shapes(term):
                if isinstance(shape, Object):
                    branches += layouts(shape, self._algebra, self.closed)
                elif isinstance(shape, Array):
                    branches += plain_arrays(shape, self._algebra)
                else:
                    branches.append(shape)
        return branches

    def _blame(self, term: Term, seen: set[Term]) -> str:
        """The deepest subschema that alone makes the term impossible."""
        seen.add(term)
        children: list[Term] = []
        match self._algebra.shapes(term):
            case [Object() as shape]:
                children = [shape.value(name) for name in shape.present()]
            case [Array() as array] if array.fewest:
                children = [array.item(0)]
        for child in children:
            if child not in seen and not self.is_inhabited(child) and (pointer := self._blame(child, seen)):
                return pointer
        return next((part.pointer for part in term if isinstance(part, Node)), "")


def _needs(branch: Branch) -> Iterator[list[Term]]:
    """What the branch cannot do without. Of each list, one term must have a value."""
    if isinstance(branch, Layout):
        yield from ([term] for name, term in branch.members.items() if name in branch.required)
        if branch.fewest > len(branch.required):
            yield [term for _, term in branch.patterns] + ([] if branch.rest is None else [branch.rest])
    elif isinstance(branch, Array):
        yield from ([branch.item(index)] for index in range(min(branch.fewest, len(branch.prefix) + 1)))
