import json
import pickle
from typing import Any

import pytest
from msgspec.structs import replace

from admission.admit import admit
from admission.errors import Reason, Refusal
from admission.request import Admitted, Route
from tests.admission.cases import HI, base_body, response_format
from tests.admission.sending import DEFAULTS, FACTS, admitted, forwarded, refused


def raw(fields: str) -> bytes:
    return f'{{"messages": [{json.dumps(HI)}], {fields}}}'.encode()


def from_python(fields: dict[Any, Any]) -> Admitted:
    return admit(Route.CHAT, base_body(Route.CHAT) | fields, {}, DEFAULTS, frozenset(), {"main": FACTS})


def python_refusal(fields: dict[Any, Any]) -> tuple[Reason, str | None]:
    with pytest.raises(Refusal) as caught:
        from_python(fields)
    return caught.value.reason, caught.value.param


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"null", b'"a"', b"{} x", b"\xff\xfe{}", b'{"a": 1,}'])
def test_a_body_must_be_a_json_object(body: bytes) -> None:
    assert refused(body).reason is Reason.INVALID_JSON


def test_a_byte_order_mark_is_skipped() -> None:
    admitted(b"\xef\xbb\xbf" + raw('"n": 1'))


@pytest.mark.parametrize(
    ("body", "param", "says"),
    [
        (raw('"temperature": NaN'), "temperature", "NaN"),
        (raw('"logit_bias": {"1": -Infinity}'), "logit_bias", "Infinity"),
        (raw('"top_p": 1e999'), "top_p", "too large"),
        (raw('"seed": ' + "9" * 5000), "seed", "too large"),
        (raw(r'"stop": ["NaN", "a\ud83d"]'), "stop", "Unicode"),
        (raw(r'"user": "\udc00 and more"'), "user", "Unicode"),
        (raw('"user": "?"').replace(b"?", b"\xff"), "user", "Unicode"),
        (raw('"guided_json": ' + "[" * 100_000 + "]" * 100_000), "guided_json", "128 levels"),
        (raw('"guided_json": "' + "[" * 100_000 + '"'), "guided_json", "128 levels"),
        (raw('"documents": [' + "[]," * 1_000_000 + "1]"), "documents", "max_json_values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_json_cannot_carry_is_refused_by_field(body: bytes, param: str, says: str) -> None:
    refusal = refused(body)
    assert (refusal.param, says in refusal.message) == (param, True)


def test_the_last_of_a_repeated_key_is_both_checked_and_forwarded() -> None:
    assert admitted(raw('"n": 500, "n": 2')).body.count(b'"n"') == 1
    assert forwarded(raw('"n": 500, "n": 2'))["n"] == 2
    assert refused(raw(r'"n": 2, "\u006e": 500')).param == "n"


def test_coerced_values_are_forwarded_plain() -> None:
    result = admitted({"n": "2", "top_k": 2.0, "stream": "true", "stop_token_ids": ["7"], "logit_bias": {"07": "1"}})
    for piece in (b'"n":2', b'"top_k":2,', b'"stream":true', b'"stop_token_ids":[7]', b'{"7":1.0}'):
        assert piece in result.body
    assert result.stream


def test_unknown_fields_nulls_and_other_routes_fields_are_dropped() -> None:
    body = forwarded({"colour": "red", "seed": None, "suffix": "x", "best_of": 900})
    assert body == base_body(Route.CHAT) | {"model": "smol"}


def test_a_schema_keeps_its_key_order_and_huge_integers() -> None:
    schema = {"properties": {"z": {"const": 2**80 + 1}, "a": {"minimum": -(2**64) - 1}}}
    assert json.dumps(schema, separators=(",", ":")).encode() in admitted(response_format(schema)).body


@pytest.mark.parametrize("route", [route for route in Route if route is not Route.CHECK])
def test_a_route_names_the_field_that_it_needs(route: Route) -> None:
    assert refused(b"{}", route).param in ("messages", "prompt", "input", "tokens")


@pytest.mark.parametrize("prompt", ["", [], [[]], ["a", ""], ["a", 1], [1, "a"], {}])
def test_an_empty_or_mixed_prompt_is_refused(prompt: object) -> None:
    assert str(refused({"prompt": prompt}, Route.COMPLETIONS).param).startswith("prompt")


def test_sequences_are_prompts_times_n() -> None:
    assert refused({"prompt": [[1]] * 9, "n": 128}, Route.COMPLETIONS).param == "n"
    assert forwarded({"prompt": [1] * 9, "n": 128}, Route.COMPLETIONS)["n"] == 128  # one prompt of nine tokens


@pytest.mark.parametrize(
    ("asked", "deployment", "name"),
    [(None, "a", "smol"), ("", "a", "smol"), ("adapter", "a", "adapter"), ("big", "b", "big")],
)
def test_the_model_picks_a_deployment(asked: str | None, deployment: str, name: str) -> None:
    models = {"a": FACTS, "b": replace(FACTS, names=("big",))}
    result = admit(Route.DETOKENIZE, {"model": asked, "tokens": []}, {}, DEFAULTS, frozenset(), models)
    assert (result.model, json.loads(result.body)["model"]) == (deployment, name)


def test_an_unknown_model_is_not_found() -> None:
    assert refused({"model": "other"}).reason is Reason.MODEL_NOT_FOUND


def test_responses_are_never_stored() -> None:
    assert forwarded({}, Route.RESPONSES)["store"] is False
    assert forwarded({"store": True}, Route.RESPONSES)["store"] is False


def test_results_and_refusals_cross_a_process_boundary() -> None:
    result, refusal = admitted(response_format({})), refused({"n": 0})
    assert pickle.loads(pickle.dumps(result)) == result
    assert vars(pickle.loads(pickle.dumps(refusal))) == vars(refusal)


def test_a_python_callers_tuples_are_levels() -> None:
    value: Any = ()
    for _ in range(126):
        value = (value,)
    from_python({"guided_json": {"const": value}})
    assert python_refusal({"guided_json": {"const": (value,)}}) == (Reason.TOO_DEEP, "guided_json")


def test_a_python_callers_cycle_is_refused() -> None:
    schema: dict[str, Any] = {"enum": list(range(10_000))}
    schema["not"] = schema
    assert python_refusal({"guided_json": schema}) == (Reason.TOO_DEEP, "guided_json")


def test_shared_objects_are_served_but_cannot_blow_up() -> None:
    schema: dict[str, Any] = {"type": "null"}
    from_python({"guided_json": {"anyOf": [schema, schema]}})
    for _ in range(60):
        schema = {"anyOf": [schema, schema]}
    assert python_refusal({"guided_json": schema}) == (Reason.LIMIT_EXCEEDED, "guided_json")
    assert python_refusal({"documents": ["x" * 1_000_000] * 100_000})[0] is Reason.BODY_TOO_LARGE


@pytest.mark.parametrize("value", [float("nan"), b"x", {1}, object(), "\ud800", {(1,): 1}, 10**5000], ids=type)
def test_a_python_value_that_is_not_json_is_refused(value: object) -> None:
    assert python_refusal({"chat_template_kwargs": {"a": value}})[1] == "chat_template_kwargs"


def test_a_python_caller_may_key_biases_by_integer() -> None:
    assert json.loads(from_python({"logit_bias": {5: 1}}).body)["logit_bias"] == {"5": 1}
