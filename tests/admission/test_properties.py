import json
from typing import Any

from hypothesis import given, settings
from hypothesis import strategies as st

from admission.admit import admit
from admission.errors import Refusal
from admission.request import Admitted, Route
from admission.rules import RULES
from admission.steering import Steering
from admission.wire import error_body
from tests.admission.cases import Body, base_body, boundary_cases, function, response_format
from tests.admission.sending import FACTS, TIGHT

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=300)

WORDS = st.sampled_from(
    [
        *("type", "function", "name", "parameters", "strict", "tools", "tool", "format", "schema", "json_schema"),
        *("json", "regex", "choice", "content", "source", "url", "image_url", "namespace", "custom", "text"),
        *("required", "auto", "none", "any", "tool_addition", "additional_tools", "json_object", "2", "true", ""),
    ]
)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(st.characters(), max_size=3)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)
SEEDS = [
    (route, case.at_bound) for case in boundary_cases(FACTS, TIGHT) for route in case.routes
    if len(json.dumps(case.at_bound)) < 2000
] + [(Route.CHAT, response_format({}) | {"tools": [function()], "tool_choice": function()})]  # fmt: skip
ALLOWED = st.sampled_from([frozenset[str](), frozenset(Steering)])


def outcome(route: Route, body: Body | bytes, allowed: frozenset[str]) -> Admitted | None:
    try:
        return admit(route, body, {}, TIGHT, allowed, {"main": FACTS})
    except Refusal as refusal:
        assert refusal.reason.status < 500
        assert len(json.loads(error_body(refusal, route))["error"]["message"]) < 1000
        return None


def check(route: Route, body: Body, allowed: frozenset[str]) -> None:
    first = outcome(route, json.dumps(body).encode(), allowed)
    assert outcome(route, body, allowed) == first
    if first is not None:
        again = outcome(route, first.body, allowed)
        assert again is not None
        assert json.loads(again.body) == json.loads(first.body)
        assert again.constraint.tools == first.constraint.tools
        assert (again.constraint.param is None) == (first.constraint.param is None)


def mutated(value: Any, data: st.DataObject) -> Any:
    """`value`, with one value somewhere inside it replaced."""
    if not value or not isinstance(value, dict | list) or data.draw(st.integers(0, 3)) == 0:
        return data.draw(VALUES)
    copy = value.copy()
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy[key] = mutated(value[key], data)
    return copy


@SEEDED
@given(st.sampled_from(Route), st.dictionaries(st.sampled_from(list(RULES)), VALUES, max_size=2), ALLOWED)
def test_any_fields_are_refused_or_admitted_stably(route: Route, fields: Body, allowed: frozenset[str]) -> None:
    check(route, base_body(route) | fields, allowed)


@SEEDED
@given(st.sampled_from(SEEDS), st.data(), ALLOWED)
def test_a_damaged_request_is_refused_or_admitted_stably(
    seed: tuple[Route, Body], data: st.DataObject, allowed: frozenset[str]
) -> None:
    route, fields = seed
    body = base_body(route) | fields
    name = data.draw(st.sampled_from(list(body)))
    check(route, body | {name: mutated(body[name], data)}, allowed)


@SEEDED
@given(st.sampled_from(SEEDS), st.integers(0, 200), st.binary(max_size=4), st.integers(0, 4))
def test_damaged_bytes_are_refused_or_admitted(seed: tuple[Route, Body], at: int, junk: bytes, cut: int) -> None:
    route, fields = seed
    text = json.dumps(base_body(route) | fields).encode()
    outcome(route, text[:at] + junk + text[at + cut :], frozenset())
