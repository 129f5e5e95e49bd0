"""What each kind of schema admits, in both engines."""

import json
import random

import pytest

from admission.errors import Reason, Refusal
from admission.request import Whitespace
from compile_tier.schemas.schema import Schema
from compile_tier.schemas.shapes import Unchecked
from tests.compile_tier.schemas.masks import ENGINES, Masks

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
DRAFT_4, DRAFT_7 = "http://json-schema.org/draft-04/schema#", "http://json-schema.org/draft-07/schema#"


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def partial(**properties):
    return {"type": "object", "properties": properties}


def read(source):
    return Schema(source, closed=True, whitespace=Whitespace.SPACED)


def tool(name, definitions):
    return {"$id": f"urn:tool:{name}", "$defs": definitions} | record(x={"$ref": "#/$defs/X"})


# The schema, values that it admits, and values that it does not.
IN_BOTH = {
    "allOf": (
        {"$defs": {"A": record(a=INTEGER)}, "allOf": [{"$ref": "#/$defs/A"}, record(b=STRING)]},
        [{"a": 1, "b": ""}],
        [{"a": 1}, {"a": 1, "b": "", "c": 1}, []],
    ),
    "siblings of $ref": ({"$defs": {"N": INTEGER}, "$ref": "#/$defs/N", "maximum": 3}, [3], [4, "a"]),
    "siblings of $ref in draft 7": (
        {"$schema": DRAFT_7, "definitions": {"N": INTEGER}, "$ref": "#/definitions/N", "maximum": 3},
        [4],
        ["a"],
    ),
    "siblings of anyOf": (
        partial(a=INTEGER, b=INTEGER) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": 1}, {"b": 1}, {"a": 1, "b": 1}],
        [{}, 1],
    ),
    "tagged oneOf": (
        {"oneOf": [record(by={"const": "cart"}, n={"enum": [1]}), record(by={"const": "boat"}, n={"enum": [4]})]},
        [{"by": "boat", "n": 4}],
        [{"by": "cart", "n": 4}],
    ),
    "overlapping oneOf": (
        partial(a=INTEGER, b=INTEGER) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": 1}, {"b": 1}],
        [{}, {"a": 1, "b": 1}],
    ),
    "not": (INTEGER | {"not": {"enum": [2, 3]}}, [1, 4, -2], [2, 3]),
    "not a string": (STRING | {"not": {"const": 'a"'}}, ["", "a", 'a"b'], ['a"']),
    "if": (
        partial(a={"enum": [1, 2]}, b=STRING)
        | {"required": ["a"], "if": {"properties": {"a": {"const": 1}}}, "then": {"required": ["b"]}},
        [{"a": 2}, {"a": 1, "b": ""}],
        [{"a": 1}],
    ),
    "dependencies": (
        partial(a=INTEGER, b=INTEGER) | {"dependencies": {"a": ["b"]}},
        [{}, {"b": 1}, {"a": 1, "b": 1}],
        [{"a": 1}],
    ),
    "dependencies beside dependentRequired": (
        partial(a=INTEGER, b=INTEGER, c=INTEGER) | {"dependentRequired": {"a": ["b"]}, "dependencies": {"a": ["c"]}},
        [{}, {"a": 1, "b": 1, "c": 1}],
        [{"a": 1, "b": 1}, {"a": 1, "c": 1}],
    ),
    "a draft 7 tuple": (
        {"type": "array", "items": [INTEGER, STRING], "minItems": 2, "additionalItems": False},
        [[1, "a"]],
        [[1], ["a", 1], [1, "a", 1]],
    ),
    "a draft 4 bound": (INTEGER | {"minimum": 1, "exclusiveMinimum": True}, [2], [1]),
    "a bound with no type": ({"maxLength": 2}, ["hi", 100, None], ["hip"]),
    "a string that is not empty": (STRING | {"minLength": 1}, ["a", '"', "\nb", 'a"b'], [""]),
    "a pattern with a length": (STRING | {"pattern": "^[a-z]+$", "maxLength": 2}, ["hi"], ["hip", "H", ""]),
    "an unanchored pattern": (STRING | {"pattern": "b+c"}, ["abcd", '"bc\n'], ["ac"]),
    "a pattern that bars quotes": (STRING | {"pattern": '^[^"]*$'}, ["a\\b"], ['a"']),
    "a loosely written class": (STRING | {"pattern": r"^[\w-.]+$"}, ["a-b.c"], ["a b"]),
    "a date": (
        STRING | {"format": "date"},
        ["2024-02-29", "2000-02-29", "2031-12-31"],
        ["2023-02-29", "1900-02-29", "2031-02-31", "2031-04-31"],
    ),
    "an unknown format": (STRING | {"format": "postcode", "title": 7, "x-guidance": 1}, ["?"], [1]),
    "a fractional step": (
        {"type": "number", "minimum": -3.3, "maximum": 3.4, "multipleOf": 0.25},
        [3.25, -0.5, 1],
        [3.14, 3.5],
    ),
    "an open bound": ({"type": "number", "exclusiveMinimum": 0, "maximum": 0.35}, [0.3, 0.001], [0, 0.0, 0.36]),
    "64-bit bounds": (INTEGER | {"minimum": -(2**63), "maximum": 2**63 - 1}, [-5, 10**17], [2**63]),
    "a set": (
        {"type": "array", "items": {"enum": ["r", "g", "b"]}, "minItems": 2, "uniqueItems": True},
        [["b", "r"], ["g", "b", "r"]],
        [["r"], ["r", "r"], ["r", "g", "r"]],
    ),
    "contains": (
        {"type": "array", "items": INTEGER, "maxItems": 3, "contains": {"const": 7}},
        [[7], [1, 2, 7]],
        [[], [1, 2]],
    ),
    "a pattern over a property": (
        record(bay=INTEGER) | {"patternProperties": {"^bay$": {"minimum": 8}}},
        [{"bay": 8}],
        [{"bay": 7}],
    ),
    "propertyNames": (
        {"type": "object", "propertyNames": {"pattern": "^[a-z]+$"}, "additionalProperties": INTEGER},
        [{"ab": 1}],
        [{"A": 1}, {"a": ""}],
    ),
    "counted properties": (
        partial(a=INTEGER, b=INTEGER, c=INTEGER) | {"minProperties": 1, "maxProperties": 2},
        [{"b": 1}, {"a": 1, "c": 1}],
        [{}, {"a": 1, "b": 1, "c": 1}],
    ),
    "a compound constant": ({"const": {"a": [1, 2], "b": None}}, [{"a": [1, 2], "b": None}], [{"a": [1, 2]}]),
    "recursion": (
        partial(next={"$ref": "#"}),
        [{}, {"next": {"next": {}}}],
        [{"next": 1}],
    ),
    "an impossible option": (partial(a={"enum": []}, b=INTEGER), [{"b": 1}], [{"a": 1}]),
    "each tool's own definitions": (
        record(a=tool("a", {"X": INTEGER}), b=tool("b", {"X": STRING})),
        [{"a": {"x": 1}, "b": {"x": ""}}],
        [{"a": {"x": 1}, "b": {"x": 1}}],
    ),
    "a tool with its own draft": (
        record(a={"$id": "urn:a", "$schema": DRAFT_4, "$ref": "#/definitions/N", "definitions": {"N": INTEGER}}),
        [{"a": 1}],
        [{"a": ""}],
    ),
    "an anchor": ({"$defs": {"N": INTEGER | {"$anchor": "n"}}, "$ref": "#n"}, [1], [""]),
}
IN_LLGUIDANCE = {
    "escapes in a short string": (STRING | {"maxLength": 2}, ['a"', "\n"], ['a"b']),
    "required without properties": ({"type": "object", "required": ["bay"]}, [{"bay": 1, "x": 2}], [{}]),
    "an unbounded step": ({"type": "number", "minimum": 0, "multipleOf": 0.25}, [0.5, 100.75, 3], [0.3]),
    "a long string": (STRING | {"maxLength": 500}, ['"\n' * 250], ["a" * 501]),
    "lookahead": (
        STRING | {"format": "email", "pattern": r"^(?!\.)(?!.*\.\.)[a-z.]{1,6}[a-z]@[a-z]{2,6}\.[a-z]{2,7}$"},
        ["desk@mail.example"],
        [".a@mail.example", "a..b@mail.example"],
    ),
    "a Unicode property": (STRING | {"pattern": r"^\p{Lu}+$"}, ["ÉA"], ["é"]),
}
CASES = [pytest.param(engine, *case, id=f"{name}, {engine}") for name, case in IN_BOTH.items() for engine in ENGINES]
CASES += [pytest.param("llguidance", *case, id=name) for name, case in IN_LLGUIDANCE.items()]


@pytest.mark.parametrize(("engine", "source", "valid", "invalid"), CASES)
def test_masks_are_exact(engine, source, valid, invalid):
    masks = Masks(source, engine)
    assert masks.form.unchecked == ()
    assert [value for value in valid if not masks.admits(value)] == []
    assert [value for value in invalid if masks.admits(value)] == []


@pytest.mark.parametrize(
    ("source", "pointer"),
    [
        (False, "#:"),
        (record(room={"enum": []}), "#/properties/room:"),
        (record(a=record(b=INTEGER | {"minimum": 2, "maximum": 1})), "#/properties/a/properties/b:"),
        (record(a=STRING | {"pattern": "^abc$", "maxLength": 2}), "#/properties/a:"),
        (record(next={"$ref": "#"}), "#:"),
        ({"$ref": "#/$defs/L", "$defs": {"L": {"$ref": "#/$defs/R"}, "R": {"$ref": "#/$defs/L"}}}, "#/$defs/L:"),
        (record(a={"$ref": "#/$defs/missing"}), "#/properties/a/$ref:"),
        (record(a={"$ref": "https://schemas.example/a.json"}), "#/properties/a/$ref:"),
        (record(a={"$ref": "file:///schema.json"}), "#/properties/a/$ref:"),
        (record(level={"type": "float"}), "#/properties/level/type:"),
        (record(**{"a/b": {"pattern": "("}}), "#/properties/a~1b/pattern:"),
        ({"enum": ["\ud800"]}, "#/enum:"),
        ({"const": float("nan")}, "#/const:"),
        ({"properties": {"\ud800": {}}}, "#/properties:"),
        ({"minLength": -1}, "#/minLength:"),
        ({"anyOf": []}, "#/anyOf:"),
        ({"properties": {"a": "string"}}, "#/properties/a:"),
    ],
)
def test_a_refusal_points_at_the_fault(source, pointer):
    with pytest.raises(Refusal) as refused:
        read(source)
    assert refused.value.reason is Reason.GRAMMAR_INVALID
    assert f"at {pointer}" in refused.value.message


@pytest.mark.parametrize(
    ("field", "keyword"),
    [
        ({"type": "array", "items": STRING, "uniqueItems": True}, "uniqueItems"),
        ({"type": "array", "contains": STRING}, "contains"),
        (STRING | {"pattern": r"^(a)\1$"}, "pattern"),
        (STRING | {"format": "regex"}, "format"),
        ({"type": "number", "not": INTEGER}, "not"),
        ({"type": "array", "maxItems": 100_000}, "maxItems"),
    ],
)
@pytest.mark.parametrize("engine", ENGINES)
def test_what_no_mask_enforces_is_listed_where_the_caller_wrote_it(engine, field, keyword):
    masks = Masks(record(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": field}}, engine)
    assert masks.form.unchecked == (Unchecked("/$defs/A", keyword),)


@pytest.mark.parametrize("engine", ENGINES)
def test_only_a_silent_object_with_listed_properties_is_closed(engine):
    more = {"a": 1, "b": 2}
    assert not Masks(record(a=INTEGER), engine).admits(more)
    assert Masks(record(a=INTEGER), engine, closed=False).admits(more)
    assert Masks(record(a=INTEGER) | {"additionalProperties": True}, engine).admits(more)
    assert Masks(record(a=INTEGER) | {"required": ["a", "b"]}, engine).admits(more)
    assert Masks({"type": "object"}, engine).admits(more)


def test_keys_keep_the_schemas_order_unless_objects_are_open():
    source = partial(why=STRING, note=STRING, answer=INTEGER) | {"required": ["answer"]}
    late = {"answer": 1, "note": "", "why": ""}
    assert not Masks(source, "llguidance").admits(late)
    assert Masks(source, "llguidance", closed=False).admits(late)


@pytest.mark.parametrize("further", [True, STRING])
def test_an_escape_does_not_turn_a_listed_key_into_a_further_one(further):
    masks = Masks(partial(a=INTEGER) | {"additionalProperties": further}, "llguidance")
    assert masks.admits({"a": 1, "b": "x"})
    assert not masks.allows('{"\\u0061": "x"}')


@pytest.mark.parametrize("engine", ENGINES)
def test_whitespace_is_bounded_in_every_mode(engine):
    value = {"a": [1, {"b": 2}]}
    spaced, compact, free = (Masks(record(a={}), engine, whitespace=each) for each in Whitespace)
    tight = json.dumps(value, separators=(",", ":"))
    assert spaced.admits(value) and not spaced.allows(tight)
    assert compact.allows(tight) and not compact.admits(value)
    assert free.admits(value) and free.allows(tight) and free.allows(tight.replace(",", ",\n" + " " * 7))
    for at in range(len(tight) + 1):
        assert not free.allows(tight[:at] + "\n" * 9 + tight[at:])


@pytest.mark.parametrize(("engine", "source", "valid", "invalid"), CASES)
def test_free_whitespace_admits_pretty_printing_and_no_other_values(engine, source, valid, invalid):
    masks = Masks(source, engine, whitespace=Whitespace.FREE)
    texts = [json.dumps(value, indent=2, ensure_ascii=False) for value in valid]
    assert [text for text in texts if not masks.allows(text)] == []
    assert [value for value in invalid if masks.admits(value)] == []


@pytest.mark.parametrize("engine", ENGINES)
def test_every_free_gap_holds_eight_characters(engine):
    masks = Masks(record(a={"type": "array", "items": INTEGER}, b={}), engine, whitespace=Whitespace.FREE)
    tokens = ["{", '"a"', ":", "[", "1", ",", "2", "]", ",", '"b"', ":", "{", '"c"', ":", "[", "]", "}", "}"]
    assert masks.allows(" \t\n     ".join(tokens))
    for at in range(len(tokens) + 1):
        assert not masks.allows("".join([*tokens[:at], " " * 9, *tokens[at:]]))


@pytest.mark.parametrize("name", ["a", 'a"', "a" * 200])
def test_free_whitespace_does_not_turn_a_listed_key_into_a_further_one(name):
    masks = Masks(partial(**{name: INTEGER}) | {"additionalProperties": True}, "llguidance", whitespace=Whitespace.FREE)
    assert masks.admits({name: 1, "b": ""})
    assert not masks.admits({name: ""})


@pytest.mark.parametrize("engine", ENGINES)
def test_a_bounded_string_takes_no_raw_control_character(engine):
    assert not Masks(STRING | {"minLength": 1, "maxLength": 4}, engine).allows('"a\x07"')


def test_regexes_that_llguidance_cannot_intersect_lose_only_their_lesser_parts():
    zod = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
    masks = Masks(STRING | {"format": "email", "pattern": zod}, "llguidance")
    assert masks.form.unchecked == (Unchecked("", "format"),)
    assert masks.admits("front.desk@mail.example")
    assert not any(map(masks.admits, ["desk", "desk@mail", "a..b@mail.example", "a@-b.example"]))


def test_a_pattern_stays_in_the_mask_when_its_length_cannot():
    masks = Masks(STRING | {"pattern": "^([a-z][0-9])+$", "minLength": 100}, "llguidance")
    assert masks.form.unchecked == (Unchecked("", "minLength"),)
    assert masks.admits("a1" * 50) and not masks.admits("a" * 100)


def test_a_branch_that_refines_some_keys_does_not_reorder_them():
    source = {"anyOf": [record(b={"const": 1}), record(b={"const": 2})]} | record(a=STRING, b=INTEGER)
    assert Masks(source, "llguidance").admits({"a": "", "b": 2})


def test_equal_subschemas_are_written_once():
    form = read(record(**{name: record(street=STRING, city=STRING) for name in "abc"})).llguidance
    assert json.dumps(form.schema).count('"street": ') == 1


def test_everyday_schemas_suit_xgrammar():
    schema = read(
        record(
            note={"anyOf": [STRING | {"minLength": 1}, {"type": "null"}]},
            age=INTEGER | {"minimum": 0, "maximum": 120},
            at=STRING | {"format": "date-time"},
            code=STRING | {"pattern": "^[A-Z]{3}$"},
            labels={"type": "array", "items": {"enum": ["bug", "docs"]}, "maxItems": 3},
            scores={"type": "object", "additionalProperties": {"type": "number"}},
        )
    )
    assert schema.xgrammar_suits
    assert schema.patterns == ("^[A-Z]{3}$",)


@pytest.mark.parametrize(
    "field",
    [
        STRING | {"maxLength": 20},
        STRING | {"maxLength": 500},
        {"type": "number", "minimum": 0},
        STRING | {"format": "email"},
    ],
)
def test_xgrammar_does_not_suit_where_its_masks_differ(field):
    assert not read(record(a=field)).xgrammar_suits


def chain(levels):
    def level(n):
        below = {"$ref": f"#/$defs/{n + 1}"}
        return {
            "oneOf": [record(**{key: below}) | {"additionalProperties": False} for key in "ab"] + [{"type": "null"}]
        }

    return {"$ref": "#/$defs/0", "$defs": {str(n): level(n) for n in range(levels)} | {str(levels): INTEGER}}


def nested(levels):
    return record(a=nested(levels - 1)) if levels else INTEGER


@pytest.mark.parametrize(
    "source",
    [
        partial(**{f"s{n}": {"type": "boolean"} for n in range(500)}),
        {"enum": [f"{n * 7:05}" for n in range(5000)], "maxLength": 5},
        record(**{f"to{n}": STRING | {"format": "email"} for n in range(40)}),
        {"oneOf": [record(kind={"const": n}, body=STRING) for n in range(100)]},
        {"oneOf": [{"const": f"v{n}", "title": str(n)} for n in range(5000)]},
        record(kind={"enum": list(range(100))}, body={})
        | {"allOf": [{"if": record(kind={"const": n}), "then": record(body={"const": n})} for n in range(100)]},
        chain(40),
        nested(70),
    ],
)
@pytest.mark.parametrize("whitespace", [Whitespace.SPACED, Whitespace.FREE])
def test_heavy_schemas_are_exact_within_llguidances_default_limits(source, whitespace):
    masks = Masks(source, "llguidance", whitespace=whitespace)
    assert masks.form.unchecked == ()
    masks.walk(random.Random(0))
