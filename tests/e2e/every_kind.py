"""Tests that each server runs, so that they cover both of vLLM's schedulers."""

import json
import re

import pytest

from tests.e2e.asking import KINDS, LAMP_TEXT, LAMP_TOOL, chat, content, eventually, path_of


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_grammar_is_enforced_on_its_first_use_and_from_its_artifact(server, kind):
    fields, language = KINDS[kind]
    assert re.fullmatch(language, content(chat(server, **fields)))
    greedy = chat(server, temperature=0, **fields)
    assert re.fullmatch(language, content(greedy))
    assert path_of(greedy) == "xgrammar_artifact"


def test_json_object_mode_opens_an_object(server):
    reply = chat(server, temperature=0, max_tokens=4, response_format={"type": "json_object"})
    assert content(reply).startswith("{")
    assert path_of(reply) == "xgrammar_artifact"


@pytest.mark.parametrize("temperature", [1, 0])
@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "set_lamp"}}])
def test_a_forced_tool_that_is_not_strict_obeys_its_parameters(server, choice, temperature):
    reply = chat(server, tools=[LAMP_TOOL], tool_choice=choice, parallel_tool_calls=False, temperature=temperature)
    assert reply.status_code == 200, reply.text
    (call,) = reply.json()["choices"][0]["message"]["tool_calls"]
    assert re.fullmatch(LAMP_TEXT, json.dumps(json.loads(call["function"]["arguments"])))


def test_a_new_schema_starts_on_llguidance_and_moves_to_its_artifact_when_it_repeats(server):
    fields = {"structured_outputs": {"json": {"enum": ["first", "second", "moves"]}}}
    assert path_of(chat(server, **fields)) == "llguidance"
    eventually(lambda: path_of(chat(server, **fields)) == "xgrammar_artifact")


def test_each_of_several_samples_has_its_own_place_in_the_grammar(server):
    fields, language = KINDS["regex"]
    choices = chat(server, n=8, **fields).json()["choices"]
    assert [bool(re.fullmatch(language, each["message"]["content"])) for each in choices] == [True] * 8
