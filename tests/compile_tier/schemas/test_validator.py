import subprocess
import sys

import pytest

from admission.errors import Refusal
from compile_tier.schemas.validator import Validator

PAIR = {"properties": {"a/b": {"items": {"type": "integer"}}, "no": False}, "additionalProperties": False}


@pytest.mark.parametrize(
    ("source", "text", "pointer", "keyword"),
    [
        (PAIR, '{"a/b": [1, "x"]}', "/a~1b/1", "type"),
        (PAIR, '{"c": 1}', "", "additionalProperties"),
        (PAIR, '{"no": 1}', "/no", "properties"),
        (PAIR, '{"a/b": ["x"], "a/b": [1]}', "/a~1b/0", "type"),
        (PAIR, '{"a/b": [1], "a/b": ["x"], "a/b": [1]}', "/a~1b/0", "type"),
        (True, '{"a": ', "", "json"),
        (True, "NaN", "", "json"),
        (True, "[" * 100_000, "", "json"),
        ({"uniqueItems": True}, "[1, 1.0]", "", "uniqueItems"),
        ({"format": "date"}, '"2031-02-31"', "", "format"),
        ({"maximum": 1}, "1.00000000000000000001", "", "maximum"),
        ({"minimum": 1, "exclusiveMinimum": True}, "1", "", "exclusiveMinimum"),
        ({"items": [{"type": "string"}]}, "[1]", "/0", "type"),
        ({"dependencies": {"a": ["b"]}}, '{"a": 1}', "", "required"),
        ({"dependentSchemas": {"a": {"required": ["b"]}}, "dependencies": {"a": {}}}, '{"a": 1}', "", "required"),
        ({"properties": {"a": {"required": True}}}, "{}", "", "required"),
        ({"oneOf": [{}, {}]}, "1", "", "oneOf"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_violation_names_the_place_and_the_keyword(source, text, pointer, keyword):
    violation = Validator(source).check(text)
    assert violation and (violation.pointer, violation.keyword) == (pointer, keyword)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ({"format": "postcode"}, '"?"'),
        ({"multipleOf": 0.01}, "19.99"),
        ({"type": "number"}, "1e999"),
        ({"type": "integer", "minimum": 5}, "1E+" + "9" * 30),
        ({"maxLength": 1}, '"\\ud800"'),
        ({"const": "😀"}, '"\\ud83d\\ude00"'),
        ({"const": "\\ud800"}, '"\\\\ud800"'),
        ({"const": {"$ref": "https://schemas.example/a"}}, '{"$ref": "https://schemas.example/a"}'),
        ({"$schema": "https://schemas.example/dialect"}, "1"),
        (PAIR, '{"a/b": [1], "a/b": [2]}'),
    ],
)
def test_valid_texts_pass(source, text):
    assert Validator(source).check(text) is None


def test_a_message_does_not_echo_a_long_reply():
    assert len(Validator({"maxLength": 1}).check(f'"{"a" * 10_000}"').message) <= 160


def test_a_remote_reference_is_refused():
    with pytest.raises(Refusal, match="never fetched"):
        Validator({"$ref": "https://schemas.example/a.json"})


def test_the_finish_check_loads_no_grammar_engine():
    code = "import sys, compile_tier.schemas.validator; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"xgrammar", "llguidance", "torch", "vllm", "ray"} & set(modules.split())
