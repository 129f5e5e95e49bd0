"""`stop` and `tool_calls` always mean valid."""

import json
import re

import pytest

from tests.e2e.asking import LAMP, LAMP_TOOL, chat, content, events, refusal

# No mask enforces a back-reference, and every text that is short enough breaks it.
HOPELESS = {"type": "string", "maxLength": 1, "pattern": r"^(.)\1$"}
BOXED = {"type": "object", "properties": {"word": HOPELESS}, "required": ["word"]}
ONLY_X = {"logit_bias": {"104": 20, "18": 30}}  # x, and the quote that ends a string


def test_a_reply_that_breaks_its_schema_is_a_422_with_field_pointer_and_keyword(server):
    reply = chat(server, guided_json=BOXED, temperature=0, **ONLY_X)
    assert refusal(reply) == (422, "constraint_violated", "guided_json")
    assert "`pattern` at /word" in reply.json()["error"]["message"]


def test_in_a_stream_an_error_takes_the_place_of_the_finish(server):
    *chunks, last = events(chat(server, guided_json=BOXED, temperature=0, stream=True, **ONLY_X))
    assert last["error"]["code"] == "constraint_violated"
    assert {chunk["choices"][0]["finish_reason"] for chunk in chunks} == {None}


def test_a_tool_call_that_breaks_its_parameters_names_that_tool(server):
    tools = [LAMP_TOOL, {"type": "function", "function": {"name": "say", "parameters": BOXED}}]
    choice = {"type": "function", "function": {"name": "say"}}
    reply = chat(server, tools=tools, tool_choice=choice, temperature=0, **ONLY_X)
    assert refusal(reply) == (422, "constraint_violated", "tools[1].function.parameters")


def test_a_schema_inside_a_callers_tag_is_checked_too(server):
    tag = {"type": "tag", "begin": "<a>", "content": {"type": "json_schema", "json_schema": BOXED}, "end": "</a>"}
    reply = chat(server, response_format={"type": "structural_tag", "format": tag}, temperature=0, **ONLY_X)
    assert refusal(reply) == (422, "constraint_violated", "response_format")


@pytest.mark.parametrize(
    ("fields", "stop"),
    [
        ({"json": LAMP}, ":"),
        ({"regex": "ab;cd"}, ";"),
        ({"choice": ["ab;cd"]}, ";"),
        ({"grammar": 'root ::= "ab;cd"'}, ";"),
    ],
)
def test_a_stop_string_that_cuts_a_reply_short_is_not_a_stop(server, fields, stop):
    assert refusal(chat(server, structured_outputs=fields, stop=stop))[:2] == (422, "constraint_violated")


def test_a_stop_string_that_leaves_a_valid_reply_is_a_stop(server):
    reply = chat(server, structured_outputs={"regex": "ab(;cd)?"}, stop=";", logit_bias={"43": 100})
    assert content(reply) == "ab"


@pytest.mark.parametrize("seed", [None, 1], ids=["llguidance", "xgrammar"])
def test_a_stop_token_stays_masked_until_the_grammar_accepts(server, seed):
    seven = server.http.post("/tokenize", json={"prompt": "7"}).json()["tokens"][0]
    fields = {"structured_outputs": {"regex": f"[0-9]{{{3 + bool(seed)}}}"}, "seed": seed}
    text = content(chat(server, stop_token_ids=[seven], logit_bias={seven: 100}, **fields))
    assert re.fullmatch(f"[0-689]{{{3 + bool(seed)}}}", text)


def test_sampling_options_that_leave_no_token_are_a_clear_error(server):
    reply = chat(server, structured_outputs={"choice": ["yes"]}, allowed_token_ids=[500])
    assert refusal(reply) == (422, "constraint_violated", "structured_outputs.choice")


@pytest.mark.parametrize(
    ("options", "layout"),
    [
        ({}, r'\{"lit": \w+\}'),
        ({"disable_any_whitespace": True}, r'\{"lit":\w+\}'),
        ({"disable_any_whitespace": False}, r'\s{0,8}\{\s{0,8}"lit"\s{0,8}:\n{1,8}\w+\s{0,8}\}\s{0,8}'),
    ],
)
@pytest.mark.parametrize("temperature", [0.01, 0])
def test_whitespace_is_bounded_even_for_a_model_that_wants_newlines(server, options, layout, temperature):
    fields = {"structured_outputs": {"json": LAMP, **options}, "temperature": temperature}
    assert re.fullmatch(layout, content(chat(server, logit_bias={"198": 100}, max_tokens=100, **fields)))


def check(server, **body):
    reply = server.http.post("/v1/grammars/check", json=body)
    return reply.json() if reply.status_code == 200 else refusal(reply)


def test_check_reports_masks_and_finish_for_each_example(server):
    report = check(server, structured_outputs={"json": BOXED}, examples=['{"word": "x"}', '{"word": 1}'])
    assert report["exact"] is False
    assert report["checked_at_finish"] == [
        {"param": "structured_outputs.json", "pointer": "/properties/word", "keyword": "pattern"}
    ]
    assert report["examples"] == [{"allowed": True, "valid": False}, {"allowed": False, "valid": False}]


def test_objects_are_closed_unless_the_request_opens_them(server):
    example = [json.dumps({"lit": True, "other": 1})]
    closed = check(server, structured_outputs={"json": LAMP}, examples=example)
    opened = check(server, structured_outputs={"json": LAMP, "disable_additional_properties": False}, examples=example)
    assert closed["examples"] == [{"allowed": False, "valid": True}]
    assert opened["examples"] == [{"allowed": True, "valid": True}]


def test_check_points_into_the_tool_that_has_an_unenforced_keyword(server):
    tools = [LAMP_TOOL, {"type": "function", "function": {"name": "say", "parameters": BOXED}}]
    call = '<tool_call>{"name": "set_lamp", "arguments": {"lit": true}}</tool_call>'
    report = check(server, tools=tools, tool_choice="required", examples=[call, "Hello"])
    assert report["checked_at_finish"] == [
        {"param": "tools[1].function.parameters", "pointer": "/properties/word", "keyword": "pattern"}
    ]
    assert report["examples"] == [{"allowed": True, "valid": True}, {"allowed": False, "valid": False}]


def test_check_refuses_what_generation_would_and_warms_what_it_accepts(server):
    assert check(server, guided_regex="(a") == (400, "grammar_invalid", "guided_regex")
    assert check(server, guided_regex="warm[0-9]")["path"] == "xgrammar_artifact"
    jobs = server.metric("grammargate_job_seconds_count", pool="compile")
    assert content(chat(server, guided_regex="warm[0-9]", temperature=0)).startswith("warm")
    assert server.metric("grammargate_job_seconds_count", pool="compile") == jobs
