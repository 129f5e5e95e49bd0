"""Rewrites, through the engines' real masks, against the independent `jsonschema` package."""

import json
import random
from contextlib import suppress
from decimal import Decimal
from itertools import permutations, product

import jsonschema
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from admission.errors import Refusal
from admission.request import Whitespace
from compile_tier.schemas.validator import Validator
from tests.compile_tier.schemas.masks import ENGINES, Masks

SEEDED = settings(
    max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)

NAMES = ["a", "b", "ab"]
SCALARS = [None, True, False, -3, 0, 1, 2, 6, 0.5, 1.25, -0.5, "", "a", "b", "ab", "abc", "ba", "1", 'a"']
TYPES = ["object", "array", "string", "number", "integer", "boolean", "null"]
PATTERNS = ["^a", "b$", "a", "^[ab]+$", "^(?!ab)", "^.{2}$", "^a|^b$", r"\d", "^[^b]*$"]


def value(rng: random.Random, depth: int = 2):
    roll = rng.random() if depth else 0
    if roll < 0.5:
        return rng.choice(SCALARS)
    if roll < 0.7:
        return [value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {name: value(rng, depth - 1) for name in rng.sample([*NAMES, "c"], rng.randrange(4))}


def schema(rng: random.Random, depth: int = 3):
    """A few keywords, mostly about one type so that they interact."""

    def same():
        return schema(rng, depth - 1)

    def child():
        return {"$ref": "#"} if rng.random() < 0.05 else schema(rng, depth - 1)

    def names():
        return rng.sample(NAMES, rng.randint(1, 2))

    def size():
        return rng.randrange(4)

    def bound():
        return rng.choice([-3, -0.5, 0, 0.35, 1, 1.25, 6])

    if rng.random() < 0.06:
        return rng.random() < 0.6
    leaves = {
        "number": dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], bound)
        | {"multipleOf": lambda: rng.choice([1, 2, 3, 0.25, 0.5])},
        "string": {"minLength": size, "maxLength": size, "pattern": lambda: rng.choice(PATTERNS)},
        "array": {"minItems": size, "maxItems": size, "uniqueItems": lambda: True},
        "object": {"required": names, "minProperties": size, "maxProperties": size}
        | {"dependentRequired": lambda: {rng.choice(NAMES): names()}},
    }
    branches = {
        "array": dict.fromkeys(["items", "contains", "unevaluatedItems"], child)
        | {"prefixItems": lambda: [child() for _ in range(rng.randint(1, 2))]},
        "object": dict.fromkeys(["additionalProperties", "propertyNames", "unevaluatedProperties"], child)
        | {"properties": lambda: {name: child() for name in names()}}
        | {"patternProperties": lambda: {pattern: child() for pattern in rng.sample(PATTERNS, rng.randint(1, 2))}}
        | {"dependentSchemas": lambda: {rng.choice(NAMES): same()}},
    }
    kind = rng.choice([*leaves, "object", "object"])
    makers = leaves[kind] | {"enum": lambda: [value(rng, 1) for _ in range(rng.randint(1, 4))]}
    chosen = {"type": rng.choice([kind, kind, rng.sample(TYPES, 2)])} if rng.random() < 0.6 else {}
    if depth:
        makers |= branches.get(kind, {}) | {"not": same, "if": same}
        makers |= dict.fromkeys(["allOf", "anyOf", "oneOf"], lambda: [same(), same()])
        if kind == "object" and rng.random() < 0.6:
            chosen["properties"] = makers["properties"]()
    chosen |= {keyword: makers[keyword]() for keyword in rng.sample(list(makers), rng.randrange(4))}
    return chosen | {keyword: same() for keyword in ("then", "else") if "if" in chosen and rng.random() < 0.7}


def in_every_order(data):
    if isinstance(data, list):
        return [list(items) for items in product(*map(in_every_order, data))]
    if isinstance(data, dict):
        choices = product(*map(in_every_order, data.values()))
        return [dict(order) for values in choices for order in permutations(zip(data, values, strict=True))]
    return [data]


def independent(source):
    """On decimals, in which 0.1 is a tenth and 1e999 is finite."""
    exact = json.loads(json.dumps(source), parse_float=Decimal)
    types = jsonschema.Draft202012Validator.TYPE_CHECKER.redefine(
        "integer", lambda _, number: type(number) is int or (type(number) is Decimal and number == number.to_integral())
    )
    validator = jsonschema.validators.extend(jsonschema.Draft202012Validator, type_checker=types)(exact)
    return lambda text: validator.is_valid(json.loads(text, parse_float=Decimal))


def masks_or_none(source, engine, closed):
    try:
        return Masks(source, engine, closed=closed)
    except Refusal:
        return None


@pytest.mark.parametrize("engine", ENGINES)
@SEEDED
@given(seed=st.integers(0, 2**32))
def test_masks_admit_no_invalid_text_unless_a_keyword_is_listed_as_unchecked(engine, seed):
    rng = random.Random(seed)
    source = schema(rng)
    masks, is_valid = masks_or_none(source, engine, closed=rng.random() < 0.5), independent(source)
    if masks is None or masks.form.unchecked:
        return
    for text in filter(None, (masks.walk(rng) for _ in range(6))):
        try:
            assert is_valid(text.decode()), (source, text)
        except ArithmeticError:  # an exponent beyond any decimal
            continue
    for text in (json.dumps(value(rng)) for _ in range(30)):
        assert is_valid(text) or not masks.allows(text), (source, text)


@SEEDED
@given(seed=st.integers(0, 2**32))
def test_open_masks_admit_every_valid_value_in_some_order_of_its_keys(seed):
    rng = random.Random(seed)
    source = schema(rng)
    masks, is_valid = masks_or_none(source, "llguidance", closed=False), independent(source)
    if "unevaluated" in json.dumps(source):  # each branch counts only what it evaluates itself
        return
    for data in (value(rng) for _ in range(30)):
        if is_valid(json.dumps(data)):
            assert masks and any(map(masks.admits, in_every_order(data))), (source, data)


@SEEDED
@given(seed=st.integers(0, 2**32))
def test_xgrammar_admits_the_same_values_where_it_suits(seed):
    rng = random.Random(seed)
    source, closed = schema(rng), rng.random() < 0.8
    first = masks_or_none(source, "llguidance", closed)
    if first and first.schema.xgrammar_suits:
        second, is_valid = Masks(source, "xgrammar", closed=closed), independent(source)
        for text in (json.dumps(value(rng)) for _ in range(40)):
            assert first.allows(text) == second.allows(text) or not is_valid(text), (source, text)


@SEEDED
@given(seed=st.integers(0, 2**32))
def test_free_whitespace_changes_only_the_gaps(seed):
    rng = random.Random(seed)
    source, closed = schema(rng), rng.random() < 0.5
    if not (spaced := masks_or_none(source, "llguidance", closed)):
        return
    free, is_valid = Masks(source, "llguidance", closed=closed, whitespace=Whitespace.FREE), independent(source)
    for data in (value(rng) for _ in range(40)):
        allowed = free.allows(json.dumps(data, indent=2))
        assert allowed == spaced.admits(data) or (free.form.unchecked and not is_valid(json.dumps(data))), source
    for text in filter(None, (free.walk(rng) for _ in range(3))):
        with suppress(ArithmeticError):  # an exponent beyond any decimal
            assert free.form.unchecked or is_valid(text.decode()), (source, text)


@SEEDED
@given(seed=st.integers(0, 2**32))
def test_the_finish_check_agrees_with_the_independent_validator(seed):
    rng = random.Random(seed)
    source = schema(rng)
    validator, is_valid = Validator(source), independent(source)
    for text in (json.dumps(value(rng)) for _ in range(20)):
        assert (validator.check(text) is None) == is_valid(text), (source, text)
