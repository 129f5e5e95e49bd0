import json
from typing import Any

import pytest
from msgspec.structs import replace

from admission.errors import Reason
from admission.request import Constraint, Route, Tool, Whitespace
from tests.admission.cases import HI, Body, compact, function, response_format, schema_of_depth, tag
from tests.admission.sending import FACTS, admitted, forwarded, refused

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
SOURCE = compact(SCHEMA).encode()
FORMAT = {"type": "json_schema", "name": "r", "schema": SCHEMA}
NAMED = {"type": "function", "function": {"name": "a"}}
TOOLS = [function("a", parameters=SCHEMA), function("b"), function("c", parameters=SCHEMA, strict="true")]
SPELLINGS = {
    "response_format.json_schema.schema": response_format(SCHEMA),
    "structured_outputs.json": {"structured_outputs": {"json": SCHEMA}},
    "guided_json": {"guided_json": SCHEMA},
    "text.format.schema": {"text": {"format": FORMAT}},
    "output_config.format.schema": {"output_config": {"format": {"schema": SCHEMA}}},
    "output_format.schema": {"output_format": {"type": "json_schema", "schema": SCHEMA}},
}


def tools_of(body: Body, route: Route = Route.CHAT) -> dict[str, bytes | None]:
    return {tool.name: tool.parameters for tool in admitted(body, route).constraint.tools}


def test_a_plain_request_has_no_constraint() -> None:
    assert admitted({"response_format": {"type": "text"}, "structured_outputs": {}}).constraint == Constraint()


@pytest.mark.parametrize("param", SPELLINGS)
@pytest.mark.parametrize("route", [Route.CHAT, Route.COMPLETIONS, Route.RESPONSES, Route.MESSAGES, Route.CHECK])
def test_every_spelling_is_forwarded_once_and_keeps_its_name(param: str, route: Route) -> None:
    result = admitted(SPELLINGS[param], route)
    assert (result.constraint.param, result.body.count(SOURCE)) == (param, 1)
    assert b"guided_" not in result.body


def test_a_legacy_field_becomes_structured_outputs() -> None:
    assert forwarded({"guided_choice": ["a", "b"]})["structured_outputs"] == {"choice": ["a", "b"]}


@pytest.mark.parametrize(
    ("body", "schema"),
    [
        ({"guided_json": json.dumps(SCHEMA)}, SCHEMA),
        ({"response_format": {"type": "json_object"}}, {"type": "object"}),
        ({"output_config": {"format": {"schema": {}}}}, {"$comment": "any"}),
    ],
)
def test_messages_gets_a_schema_that_vllm_will_not_skip(body: Body, schema: Body) -> None:
    assert forwarded(body, Route.MESSAGES)["output_config"]["format"]["schema"] == schema


def test_a_text_format_does_not_block_structured_outputs_on_responses() -> None:
    body = forwarded({"text": {"format": {"type": "text"}, "verbosity": "low"}, "guided_regex": "a"}, Route.RESPONSES)
    assert (body["text"], body["structured_outputs"]) == ({"verbosity": "low"}, {"regex": "a"})


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"structured_outputs": {"json": SCHEMA, "regex": "a"}}, "structured_outputs.regex"),
        (response_format(SCHEMA) | {"guided_json": SCHEMA}, "guided_json"),
        ({"structured_outputs": {"json": " "}}, "structured_outputs.json"),
        ({"structured_outputs": {"json": "{"}}, "structured_outputs.json"),
        ({"structured_outputs": {"json": json.dumps(json.dumps(SCHEMA))}}, "structured_outputs.json"),
        ({"structured_outputs": {"json_schema": SCHEMA}}, "structured_outputs"),
        ({"structured_outputs": {"json_object": "false"}}, "structured_outputs.json_object"),
        ({"structured_outputs": {"choice": []}}, "structured_outputs.choice"),
        ({"guided_choice": [1]}, "guided_choice"),
        ({"guided_regex": "a\0"}, "guided_regex"),
        ({"guided_grammar": ""}, "guided_grammar"),
        ({"structural_tag": "[]"}, "structural_tag"),
        ({"structural_tag": compact(tag(compact(schema_of_depth(129))))}, "structural_tag"),
        ({"response_format": {"type": "json_schema", "schema": SCHEMA}}, "response_format.json_schema"),
        (
            {"response_format": {"type": "json_schema", "json_schema": SCHEMA}},
            "response_format.json_schema.schema",
        ),
        ({"response_format": {"type": "json_object", "schema": SCHEMA}}, "response_format.type"),
        ({"response_format": SCHEMA}, "response_format.type"),
        ({"json_schema": SCHEMA}, "json_schema"),
        ({"extra_body": {"guided_json": SCHEMA}}, "extra_body"),
        ({"function_call": {"name": "a"}}, "function_call"),
        ({"tool_choice": "required", "tools": []}, "tool_choice"),
        ({"tool_choice": NAMED, "tools": [function("b")]}, "tool_choice"),
        ({"tool_choice": {"type": "allowed_tools"}, "tools": TOOLS}, "tool_choice"),
        ({"tools": [function("a"), function("a")]}, "tools"),
        ({"tools": [function("a", parameters="{}")]}, "tools[0].function.parameters"),
        ({"tools": [{"type": "function", "name": "a"}]}, "tools[0].function"),
        ({"tool_choice": NAMED, "tools": TOOLS, "guided_regex": "a"}, "guided_regex"),
        ({"use_beam_search": "true", "tools": TOOLS}, "use_beam_search"),
        ({"use_beam_search": True, "tools": TOOLS[:1], "tool_choice": "required"}, "use_beam_search"),
        ({"structured_outputs": {"whitespace_pattern": "(a+)+"}}, "structured_outputs.whitespace_pattern"),
    ],
)
def test_a_constraint_that_cannot_hold_is_refused_by_name(body: Body, param: str) -> None:
    assert refused(body).param == param


def test_min_tokens_is_served_with_a_grammar() -> None:
    assert forwarded({"min_tokens": 2, "guided_choice": ["a"]})["min_tokens"] == 2


@pytest.mark.parametrize(
    ("options", "whitespace"),
    [
        ({"disable_any_whitespace": True}, Whitespace.COMPACT),
        ({"disable_any_whitespace": False}, Whitespace.FREE),
        ({"whitespace_pattern": ""}, Whitespace.COMPACT),
        *[({"whitespace_pattern": each}, Whitespace.SPACED) for each in (" ?", "[ ]?", " *")],
        *[({"whitespace_pattern": each}, Whitespace.FREE) for each in (r"\s*", r"[\n\t ]*", "[\n\t ]{0,4}")],
    ],
)
def test_options_may_accompany_response_format(options: Body, whitespace: Whitespace) -> None:
    result = admitted(response_format(SCHEMA) | {"structured_outputs": options})
    assert result.constraint.whitespace is whitespace
    assert b"structured_outputs" not in result.body


def test_layout_defaults_to_the_models_and_objects_to_closed() -> None:
    constraint = admitted({"guided_json": SCHEMA}, facts=replace(FACTS, whitespace=Whitespace.COMPACT)).constraint
    assert (constraint.whitespace, constraint.closed) == (Whitespace.COMPACT, True)


def test_objects_open_only_on_request() -> None:
    body = {"structured_outputs": {"json": SCHEMA, "disable_additional_properties": False}}
    assert not admitted(body).constraint.closed
    assert forwarded(body)["structured_outputs"] == {"json": SCHEMA}


def test_only_forced_or_strict_tools_carry_parameters() -> None:
    empty = b'{"type":"object","properties":{}}'
    assert tools_of({"tools": TOOLS}) == {"a": None, "b": None, "c": SOURCE}
    assert tools_of({"tools": TOOLS, "tool_choice": "required"}) == {"a": SOURCE, "b": empty, "c": SOURCE}
    assert tools_of({"tools": TOOLS, "tool_choice": "none"}) == {}


def test_a_forced_call_wins_over_a_content_constraint() -> None:
    result = admitted(response_format({"type": "null"}) | {"tools": TOOLS, "tool_choice": NAMED})
    assert result.constraint == Constraint(None, (Tool("a", "tools[0].function.parameters", SOURCE),), True)
    assert b"response_format" not in result.body


def test_responses_tools_are_named_as_vllm_flattens_them() -> None:
    inner = {"type": "function", "name": "get", "parameters": SCHEMA}
    tools = [{"type": "namespace", "name": "crm", "tools": [inner]}, {"type": "custom", "name": "note"}]
    tools.append({"type": "web_search"})
    assert list(tools_of({"tools": tools}, Route.RESPONSES)) == ["crm__get", "note"]
    body = {"tools": tools, "tool_choice": {"type": "function", "name": "get"}}
    assert admitted(body, Route.RESPONSES).constraint.tools == (
        Tool("crm__get", "tools[0].tools[0].parameters", SOURCE),
    )
    body["tools"] = [*tools, tools[0] | {"name": "erp"}]
    assert refused(body, Route.RESPONSES).param == "tool_choice"


@pytest.mark.parametrize(("kind", "wins"), [("additional_tools", True), ("tool_search_output", False)])
def test_tools_in_responses_input_are_read_too(kind: str, wins: bool) -> None:
    def body(schema: Any) -> Body:
        item = {"type": kind, "tools": [{"type": "function", "name": "a", "parameters": schema}]}
        return {"input": [HI, item], "tools": [{"type": "function", "name": "a"}], "tool_choice": "required"}

    assert (tools_of(body(SCHEMA), Route.RESPONSES) == {"a": SOURCE}) is wins
    refusal = refused(body({"description": "x" * 2**20}), Route.RESPONSES)
    assert (refusal.reason, refusal.param) == (Reason.GRAMMAR_TOO_LARGE, "input[1].tools[0].parameters")


def test_a_custom_tools_grammar_cannot_be_forced() -> None:
    tools = [{"type": "custom", "name": "a", "format": {"type": "grammar", "syntax": "regex", "definition": "a"}}]
    admitted({"tools": tools}, Route.RESPONSES)
    assert refused({"tools": tools, "tool_choice": "required"}, Route.RESPONSES).param == "tools[0].format"


def test_anthropic_system_messages_add_and_remove_tools() -> None:
    blocks = [
        {
            "type": "tool_addition",
            "tool": {"type": "tool_definition", "definition": {"name": "b", "input_schema": {}}},
        },
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "a"}},
    ]
    body = {
        "messages": [HI, {"role": "system", "content": blocks}],
        "tools": [{"name": "a", "input_schema": SCHEMA}],
        "tool_choice": {"type": "any"},
    }
    assert tools_of(body, Route.MESSAGES) == {"b": b'{"type":"object"}'}


def test_counting_tokens_constrains_nothing() -> None:
    assert admitted(response_format(SCHEMA) | {"tools": TOOLS}, Route.TOKENIZE).constraint == Constraint()


@pytest.mark.parametrize("body", [{}, {"examples": ["a"]}, {"tools": TOOLS[:1]}])
def test_a_check_needs_a_constraint(body: Body) -> None:
    assert "nothing to check" in refused(body, Route.CHECK).message


def test_a_check_takes_a_whole_chat_request() -> None:
    body = forwarded({"messages": [HI], "n": 2, "guided_regex": "a", "examples": ["a"]}, Route.CHECK)
    assert body == {"model": "smol", "structured_outputs": {"regex": "a"}, "examples": ["a"]}
