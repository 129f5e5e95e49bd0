"""The one table of boundary cases, against every route and gRPC."""

import json

import grpc
import pytest
from smg_grpc_proto import vllm_engine_pb2 as pb

from admission.limits import Limits
from admission.request import ModelFacts, Route
from tests.admission.cases import base_body, boundary_cases, schema_of_size
from tests.e2e.asking import CHAT, HI, chat, generate, refusal

CASES = list(boundary_cases(ModelFacts(("smol",), 49152, 8192, max_logprobs=20, end_token_ids=(2,)), Limits()))
JSON = {"content-type": "application/json"}


@pytest.mark.parametrize(
    ("case", "route"), [pytest.param(case, route, id=f"{case.name} {route}") for case in CASES for route in case.routes]
)
def test_at_the_bound_it_is_served_and_one_past_it_is_refused_by_name(server, case, route):
    def post(fragment):
        return server.http.post(route, content=json.dumps(base_body(route) | fragment), headers=JSON)

    status, _, param = refusal(post(case.past))
    assert (status, param) == (400, case.param)
    served = post(case.at_bound)
    assert served.status_code in ((200,) if case.fits else (200, 400)), served.text[:500]


def as_grpc(fragment):
    """The fragment as a message, if the service has its fields."""
    params = {"max_tokens": 2, **fragment}
    prompt = params.pop("prompt", "Hi")
    for kind, value in params.pop("structured_outputs", {}).items():
        if kind == "json":
            params["json_schema"] = (
                value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
            )
        else:
            params[kind] = {"choices": value} if kind == "choice" else value
    try:
        params["logit_bias"] = {int(token): bias for token, bias in params.get("logit_bias", {}).items()}
        given = {"text": prompt} if isinstance(prompt, str) else {"tokenized": {"input_ids": prompt}}
        return pb.GenerateRequest(sampling_params=params, **given)
    except (ValueError, TypeError):
        return None


def says_something(case):
    """Proto3 cannot tell a zero from a field that is not set."""
    return as_grpc(case.at_bound) and as_grpc(case.past) and as_grpc(case.past) != as_grpc({})


@pytest.mark.parametrize(
    "case", [case for case in CASES if Route.COMPLETIONS in case.routes and says_something(case)], ids=lambda c: c.name
)
def test_grpc_has_the_same_bounds(server, case):
    with pytest.raises(grpc.RpcError) as raised:
        generate(server, as_grpc(case.past), "main")
    assert raised.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert raised.value.details().split(": ")[1].startswith(("sampling_params.", "tokenized.", "text"))
    if case.fits:
        assert generate(server, as_grpc(case.at_bound), "main")[-1].complete.finish_reason in ("stop", "length")


@pytest.mark.parametrize("declared", [True, False])
def test_a_body_passes_at_16_mib_and_is_a_413_one_byte_past(server, declared):
    body = json.dumps({"messages": HI, "max_tokens": 1}).encode().ljust(16 << 20)

    def post(data):
        return server.http.post(CHAT, content=data if declared else iter([data]), headers=JSON)

    assert post(body).status_code == 200
    assert refusal(post(body + b" ")) == (413, "body_too_large", None)


def test_a_tenants_16_kib_grammar_limit_binds_only_that_tenant(server):
    def ask(key, size):
        return chat(server, key, max_tokens=1, guided_json=schema_of_size(size))

    assert ask("small", 16384).status_code == 200
    assert refusal(ask("small", 16385)) == (400, "grammar_too_large", "guided_json")
    assert ask("other", 16385).status_code == 200


@pytest.mark.parametrize("stream", [False, True])
def test_vllms_own_errors_name_the_callers_field(server, stream):
    too_long = chat(server, max_tokens=None, max_completion_tokens=9000, stream=stream)
    assert refusal(too_long) == (400, "invalid_value", "max_completion_tokens")
    reply = server.http.post("/v1/responses", json={"input": "a " * 9000, "stream": stream})
    assert refusal(reply) == (400, "invalid_value", "input")


@pytest.mark.parametrize("route", [Route.CHAT, Route.COMPLETIONS, Route.RESPONSES, Route.MESSAGES])
def test_a_malformed_grammar_is_a_400_before_any_stream_opens(server, route):
    reply = server.http.post(route, json=base_body(route) | {"stream": True, "guided_json": {"$ref": "#/nowhere"}})
    assert refusal(reply) == (400, "grammar_invalid", "guided_json")


@pytest.mark.parametrize("path", ["/v1/load_lora_adapter", "/sleep", "/invocations", "/scale_elastic_ep", "/docs"])
def test_vllms_other_routes_are_closed(server, path):
    assert refusal(server.http.post(path, json={})) == (404, "not_found", None)


def test_logprobs_that_would_hold_up_the_replica_are_refused_by_name(server):
    fields = {"logprobs": True, "top_logprobs": 20, "n": 128, "max_tokens": 20}
    assert refusal(chat(server, **fields)) == (400, "limit_exceeded", "top_logprobs")
    assert chat(server, **fields | {"n": 2}).status_code == 200


def test_every_route_with_a_body_needs_a_key(server):
    for route in Route:
        reply = server.http.post(route, json=base_body(route), headers={"authorization": "Bearer nobody"})
        assert refusal(reply) == (401, "invalid_api_key", None)
    assert server.http.get("/v1/models", headers={"authorization": ""}).status_code == 401


def test_the_engine_has_lived_through_it_all(server):
    assert chat(server, max_tokens=1).status_code == 200
    assert "EngineDeadError" not in server.log.read_text()
