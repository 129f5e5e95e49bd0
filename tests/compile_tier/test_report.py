import json

import pytest

from admission.request import Tool
from compile_tier.plan import Form
from compile_tier.report import unchecked_in_fields
from compile_tier.spec import Kind
from tests.compile_tier.tiny import spec

LISTS = {"properties": {"a": {"uniqueItems": True}}}
FLAGS = {"properties": {"b": {"type": "boolean"}}}
TOOLS = [Tool(name="f", parameters=json.dumps(LISTS).encode(), param="tools[0]")]
TOOLS += [Tool(name="g", parameters=json.dumps(FLAGS).encode(), param="tools[1]")]


def unchecked(source, kind, *keywords):
    return unchecked_in_fields(Form(kind, "", unchecked=keywords), spec(source, kind, from_tools=True), "tools", TOOLS)


def test_a_keyword_is_named_in_its_own_tool_and_not_in_the_grammar_that_vllm_built():
    source = json.dumps({"a/b": [{"$id": "x", "type": "object", **LISTS}, FLAGS]})
    found = unchecked(source, Kind.TAG, ("/a~1b/0/properties/a", "uniqueItems"), ("/other", "not"))
    assert found == [("tools[0]", "/properties/a", "uniqueItems"), ("tools", "/other", "not")]


@pytest.mark.parametrize(
    ("source", "kind", "fields"),
    [(json.dumps([LISTS, True]), Kind.TAG, ["tools[1]"]), ("start: call", Kind.LARK, ["tools[0]", "tools[1]"])],
)
def test_a_tool_whose_schema_is_not_in_the_grammar_is_left_to_the_finish_whole(source, kind, fields):
    assert unchecked(source, kind) == [(field, "", "parameters") for field in fields]


def test_tools_with_the_same_schema_are_each_named():
    twins = [Tool(name, f"tools[{name}]", json.dumps(LISTS).encode()) for name in "01"]
    form = Form(Kind.TAG, "", unchecked=(("/0/properties/a", "uniqueItems"),))
    found = unchecked_in_fields(form, spec(json.dumps([LISTS]), Kind.TAG, from_tools=True), "tools", twins)
    assert [each.param for each in found] == ["tools[0]", "tools[1]"]
