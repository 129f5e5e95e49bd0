"""Ties the rules to the pinned vLLM, so that an upgrade cannot bring a field or a buffer that they miss."""

import dataclasses
import json
from importlib import import_module
from typing import Any

import pytest
from pydantic import TypeAdapter

from admission import limits
from admission.content import BACKEND, OPTIONS
from admission.functions import CUSTOM_PARAMETERS, NO_PARAMETERS, SEARCH_PARAMETERS
from admission.grammars import KINDS
from admission.request import ModelFacts, Route
from admission.rules import NOWHERE, RULES
from tests.admission.cases import boundary_cases
from tests.admission.sending import FACTS, TIGHT, forwarded
from tests.admission.test_constraints import SCHEMA, SPELLINGS

pytestmark = pytest.mark.slow

MODELS = [
    (Route.CHAT, "openai.chat_completion", "ChatCompletionRequest"),
    (Route.CHAT_BATCH, "openai.chat_completion", "BatchChatCompletionRequest"),
    (Route.COMPLETIONS, "openai.completion", "CompletionRequest"),
    (Route.RESPONSES, "openai.responses", "ResponsesRequest"),
    (Route.MESSAGES, "anthropic", "AnthropicMessagesRequest"),
    (Route.COUNT_TOKENS, "anthropic", "AnthropicCountTokensRequest"),
    (Route.TOKENIZE, "serve.tokenize", "TokenizeChatRequest"),
    (Route.TOKENIZE, "serve.tokenize", "TokenizeCompletionRequest"),
    (Route.DETOKENIZE, "serve.tokenize", "DetokenizeRequest"),
]


def models_of(route: Route) -> list[Any]:
    return [
        getattr(import_module(f"vllm.entrypoints.{package}.protocol"), name)
        for each, package, name in MODELS
        if each is route
    ]


def parsed(route: Route, body: dict[str, Any]) -> Any:
    return TypeAdapter(models_of(route)[0]).validate_python(json.loads(json.dumps(body)))


@pytest.mark.parametrize("route", dict.fromkeys(route for route, _, _ in MODELS))
def test_every_request_field_has_a_rule_on_its_route(route: Route) -> None:
    fields = {field.alias or name for model in models_of(route) for name, field in model.model_fields.items()}
    classified = {name for name, rule in RULES.items() if route in rule.routes or rule.routes == NOWHERE}
    assert fields - classified == set()


def test_every_field_of_structured_outputs_is_classified() -> None:
    fields = dataclasses.fields(import_module("vllm.sampling_params").StructuredOutputsParams)
    assert {field.name for field in fields} == {*KINDS, *OPTIONS, *BACKEND}


def test_caps_are_the_engines_buffers() -> None:
    buffers, envs = import_module("vllm.v1.worker.gpu.sample.logit_bias"), import_module("vllm.envs")
    assert limits.MAX_STOP_TOKEN_IDS == buffers.MAX_NUM_STOP_TOKEN_IDS
    assert limits.MAX_ALLOWED_TOKEN_IDS == buffers.MAX_NUM_ALLOWED_TOKEN_IDS
    assert limits.MAX_LOGIT_BIAS_TOKENS == buffers.MAX_NUM_LOGIT_BIAS_TOKENS
    assert limits.MAX_LOGPROB_TOKEN_IDS == import_module("vllm.sampling_params").MAX_LOGPROB_TOKEN_IDS
    assert limits.Limits().max_sequences <= envs.VLLM_MAX_COMPLETION_PROMPTS
    facts = ModelFacts((), 1, 1, 1, ())
    assert (facts.max_stop_strings, facts.max_stop_token_ids, facts.max_bad_words) == (
        envs.VLLM_MAX_STOP_STRINGS,
        envs.VLLM_MAX_STOP_TOKEN_IDS,
        envs.VLLM_MAX_NUM_BAD_WORDS,
    )


def test_stand_in_parameters_are_vllms() -> None:
    tools = import_module("vllm.tool_parsers.utils")
    search = tools.ToolSearchTool(type="tool_search", execution="client")
    assert json.loads(NO_PARAMETERS) == tools._params_or_empty_object(None)
    assert json.loads(CUSTOM_PARAMETERS) == tools.custom_tool_parameters()
    assert json.loads(SEARCH_PARAMETERS) == tools.tool_search_as_function_dict(search)["parameters"]


def test_vllm_accepts_every_request_at_a_bound() -> None:
    for case in boundary_cases(FACTS, TIGHT):
        for route in set(case.routes) - {Route.CHECK}:
            request = parsed(route, forwarded(case.at_bound, route, limits=TIGHT))
            if route is Route.CHAT_BATCH:
                request = request.to_chat_completion_request(request.messages[0])
            if hasattr(request, "to_sampling_params") and not getattr(request, "use_beam_search", False):
                request.to_sampling_params(2, {})


@pytest.mark.parametrize("route", [Route.CHAT, Route.CHAT_BATCH, Route.COMPLETIONS, Route.RESPONSES, Route.MESSAGES])
def test_vllm_finds_the_schema_however_it_was_spelled(route: Route) -> None:
    for fields in SPELLINGS.values():
        request = parsed(route, forwarded(fields, route))
        if route is Route.CHAT_BATCH:
            request = request.to_chat_completion_request(request.messages[0])
        elif route is Route.MESSAGES:
            serving = import_module("vllm.entrypoints.anthropic.serving").AnthropicServingMessages
            request = serving.to_chat_completion_request(request)
        assert request.extract_structured_outputs().json == SCHEMA
