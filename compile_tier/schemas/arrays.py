"""Spells out `uniqueItems` and `contains` as unions of plain arrays, where those stay small."""

from itertools import permutations
from math import inf, perm

from msgspec.structs import replace

from compile_tier.schemas.algebra import Algebra
from compile_tier.schemas.document import Node
from compile_tier.schemas.shapes import NEVER, Array, Choice, Contains, Not, Term, causes, join

_MAX_PERMUTATIONS = 350  # every ordering of every subset of five values
_MAX_POSITIONS = 16  # at which the item that `contains` asks for may stand
_MAX_COUNT = 5000  # engines spell counts out, item by item


def plain_arrays(shape: Array, algebra: Algebra) -> list[Array]:
    for index, term in enumerate((*shape.prefix, shape.rest or ())):
        if term and index < shape.most and algebra.is_empty(term, 0):
            shape = replace(shape, most=index)
    if shape.fewest > shape.most:
        return []
    if _MAX_COUNT < shape.most < inf:
        shape = replace(shape, most=inf, loose=shape.loose + causes(shape, "maxItems"))
    if shape.fewest > _MAX_COUNT:
        shape = replace(shape, fewest=_MAX_COUNT, loose=shape.loose + causes(shape, "minItems"))
    if shape.unique and shape.most > 1:
        if (orderings := _orderings(shape, algebra)) is not None:
            return orderings
        shape = replace(shape, loose=shape.loose + shape.unique)
    arrays = [shape]
    for contains in shape.contains:
        arrays = [each for array in arrays for each in _containing(array, contains, algebra, len(arrays))]
    return arrays


def _orderings(shape: Array, algebra: Algebra) -> list[Array] | None:
    items = algebra.shapes(shape.rest or ())
    choices = [each for each in items if isinstance(each, Choice) and not each.loose]
    if shape.prefix or len(choices) < len(items):
        return None
    values = dict.fromkeys((each.kind, value) for each in choices for value in each.values)
    sizes = range(shape.fewest, int(min(shape.most, len(values))) + 1)
    if len(values) > _MAX_PERMUTATIONS or sum(perm(len(values), size) for size in sizes) > _MAX_PERMUTATIONS:
        return None
    terms: list[Term] = [(Node("", {"const": value}),) for _, value in values]

    def holds(ordering: tuple[Term, ...], contains: Contains) -> bool:
        count = sum(not algebra.is_empty(join(term, contains.term)) for term in ordering)
        return contains.fewest <= count <= contains.most

    unsure = [each.cause for each in shape.contains if any(one.loose for one in algebra.shapes(each.term))]
    return [
        Array(ordering, NEVER, size, size, loose=(*shape.loose, *unsure))
        for size in sizes
        for ordering in permutations(terms, size)
        if all(holds(ordering, each) for each in shape.contains if each.cause not in unsure)
    ]


def _containing(shape: Array, contains: Contains, algebra: Algebra, siblings: int) -> list[Array]:
    items = (*shape.prefix, shape.rest or ())
    if all(algebra.is_empty(join(item, (Not(contains.term, contains.cause),))) for item in items):
        most = min(shape.most, contains.most)
        return [replace(shape, most=most)] if shape.fewest <= most else []
    if contains.most >= shape.most:
        if contains.fewest == 0:
            return [shape]
        if contains.fewest == 1 and shape.most * siblings <= _MAX_POSITIONS:
            return [shape.narrowed(index, contains.term) for index in range(int(shape.most))]
    return [replace(shape, loose=(*shape.loose, contains.cause))]
