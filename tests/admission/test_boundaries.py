import json

import pytest
from msgspec.structs import replace

from admission.errors import Reason
from admission.limits import Limits
from admission.request import Route
from tests.admission.cases import HI, Case, base_body, boundary_cases, function, schema_of_size
from tests.admission.sending import DEFAULTS, FACTS, TIGHT, admitted, refused

OTHER_MODEL = replace(FACTS, vocab_size=2000, max_logprobs=5, max_stop_strings=7, max_stop_token_ids=64)
SETUPS = {"default": (FACTS, DEFAULTS), "tight": (OTHER_MODEL, TIGHT)}


@pytest.mark.parametrize(
    ("setup", "case"),
    [
        pytest.param(setup, case, id=f"{setup}-{case.name}")
        for setup in SETUPS
        for case in boundary_cases(*SETUPS[setup])
    ],
)
def test_the_bound_passes_and_one_past_is_refused_by_name(setup: str, case: Case) -> None:
    facts, limits = SETUPS[setup]
    for route in case.routes:
        admitted(case.at_bound, route, facts=facts, limits=limits)
        refusal = refused(case.past, route, facts=facts, limits=limits)
        assert (refusal.param, refusal.reason.status) == (case.param, 400), route
        assert len(refusal.message) < 400


def test_a_16_kib_grammar_limit_counts_all_tools_together() -> None:
    def tools(second: int) -> dict[str, object]:
        sizes = {"a": 8192, "b": second}
        return {"tools": [function(name, parameters=schema_of_size(size)) for name, size in sizes.items()]}

    admitted(tools(8192), limits=TIGHT)
    refusal = refused(tools(8193), limits=TIGHT)
    assert (refusal.reason, refusal.param) == (Reason.GRAMMAR_TOO_LARGE, "tools")
    assert "16,384" in refusal.message


def test_a_body_at_the_limit_passes_and_one_byte_more_is_refused() -> None:
    body = json.dumps(base_body(Route.CHAT)).encode().ljust(DEFAULTS.max_body_bytes)
    admitted(body)
    assert refused(body + b" ").reason is Reason.BODY_TOO_LARGE


def test_the_limit_on_values_spans_fields() -> None:
    limits = Limits(max_json_values=100)
    base = 5  # the list of messages, the message, its two values, and max_tokens
    admitted({"chat_template_kwargs": {"a": [0] * (100 - base - 2)}}, limits=limits)
    refusal = refused({"chat_template_kwargs": {"a": [0] * (100 - base - 1)}}, limits=limits)
    assert (refusal.reason, "max_json_values" in refusal.message) == (Reason.LIMIT_EXCEEDED, True)


def test_a_model_length_of_token_ids_is_free() -> None:
    limits = Limits(max_json_values=10)
    admitted({"prompt": [1] * FACTS.max_model_len}, Route.COMPLETIONS, limits=limits)
    assert refused({"prompt": [1] * (FACTS.max_model_len + 10)}, Route.COMPLETIONS, limits=limits).param == "prompt"


def test_punctuation_in_text_is_not_counted_as_values() -> None:
    admitted({"messages": [HI | {"content": '{["\\,' * 1000}]}, limits=Limits(max_json_values=10))


def test_the_limit_on_log_probabilities_spares_streams() -> None:
    limits, body = Limits(max_logprob_entries=2 * 10 * 21), {"n": 2, "logprobs": True, "top_logprobs": 20}
    admitted(body | {"max_tokens": 10}, limits=limits)
    assert refused(body | {"max_tokens": 11}, limits=limits).param == "top_logprobs"
    admitted(body | {"max_tokens": 11, "stream": True}, limits=limits)


def test_a_prompts_log_probabilities_count_too() -> None:
    body = {"prompt": "x" * 8000, "n": 128, "prompt_logprobs": 20}
    assert refused(body, Route.COMPLETIONS).param == "prompt_logprobs"


def test_each_further_echo_of_a_prompt_counts_as_repeated_bytes() -> None:
    limits, body = Limits(max_repeated_bytes=300), {"prompt": "x" * 98, "echo": True}
    admitted(body | {"n": 4}, Route.COMPLETIONS, limits=limits)
    assert refused(body | {"n": 5}, Route.COMPLETIONS, limits=limits).param == "echo"


def test_a_batch_cannot_multiply_a_large_schema() -> None:
    body = {"guided_json": schema_of_size(500_000)}
    admitted(body | {"messages": [[HI]] * 8}, Route.CHAT_BATCH)
    assert refused(body | {"messages": [[HI]] * 1000}, Route.CHAT_BATCH).param == "messages"


def test_all_log_probabilities_need_a_server_that_allows_them() -> None:
    assert refused({"logprobs": -1}, Route.COMPLETIONS).param == "logprobs"
    admitted({"logprobs": -1}, Route.COMPLETIONS, facts=replace(FACTS, max_logprobs=FACTS.vocab_size))


@pytest.mark.parametrize(
    ("route", "body"),
    [
        (Route.RESPONSES, {"input": [{"type": "mcp_list_tools", "tools": [1] * 10_000}]}),
        (Route.RESPONSES, {"tools": [{"type": "function", "name": "f", "allowed_callers": [1] * 10_000}]}),
        (Route.CHAT, {"response_format": {"type": "structural_tag", "structures": [{}] * 10_000}}),
    ],
)
def test_no_list_that_vllm_validates_is_left_unbounded(route: Route, body: dict[str, object]) -> None:
    refusal = refused(body, route)
    assert (refusal.reason, [refusal.param]) == (Reason.LIMIT_EXCEEDED, list(body))
