import json

import pytest
from msgspec.structs import replace

from admission.errors import Reason
from admission.request import Route
from admission.steering import COVERS, Steering
from tests.admission.cases import Body, nested
from tests.admission.sending import FACTS, admitted, refused

REMOTE, INLINE = "https://media.invalid/a.png", "data:image/png;base64,AAAA"


def user(*parts: Body) -> list[Body]:
    return [{"role": "user", "content": list(parts)}]


def media(url: str) -> list[tuple[Route, Body]]:
    image = {"type": "image", "source": {"type": "url", "url": url}}
    flat = {"type": "input_image", "image_url": url}
    return [
        (Route.CHAT, {"messages": user({"type": "image_url", "image_url": {"url": url}})}),
        (Route.CHAT, {"messages": user({"audio_url": url})}),
        (Route.CHAT, {"messages": user({"type": "text", "text": "a", "uuid": "1", "video_url": url})}),
        (Route.CHAT_BATCH, {"messages": [user({"type": "text", "text": "a"}), user({"image_url": url})]}),
        (Route.TOKENIZE, {"messages": user({"image_url": url})}),
        (Route.RESPONSES, {"input": user(flat)}),
        (Route.RESPONSES, {"input": user({"type": "input_file", "file_url": url})}),
        (Route.RESPONSES, {"input": [{"type": "function_call_output", "call_id": "1", "output": [flat]}]}),
        (Route.RESPONSES, {"previous_input_messages": user(flat)}),
        (Route.MESSAGES, {"messages": user(image)}),
        (Route.COUNT_TOKENS, {"messages": user({"type": "tool_result", "content": [image]})}),
    ]


@pytest.mark.parametrize(("route", "body"), media(REMOTE) + media("file:///a.png"))
def test_media_that_the_server_would_fetch_needs_allowing(route: Route, body: Body) -> None:
    refusal = refused(body, route)
    assert (refusal.reason, str(refusal.param).endswith("url")) == (Reason.NOT_ALLOWED, True)
    admitted(body, route, allow=["media_urls"])
    admitted(body, route, facts=replace(FACTS, media_allowlisted=True))


@pytest.mark.parametrize(("route", "body"), media(INLINE))
def test_inline_media_passes(route: Route, body: Body) -> None:
    admitted(body, route)


def test_a_url_in_a_calls_arguments_is_not_media() -> None:
    call = {"type": "tool_use", "id": "1", "name": "f", "input": {"image_url": REMOTE}}
    admitted({"messages": [{"role": "assistant", "content": [call]}]}, Route.MESSAGES)


def test_the_arguments_of_an_earlier_call_obey_the_depth_limit() -> None:
    def body(arguments: str) -> Body:
        return {"messages": [{"role": "assistant", "tool_calls": [{"function": {"arguments": arguments}}]}]}

    admitted(body(json.dumps(nested(128))))
    admitted(body("{not JSON"))
    assert refused(body(json.dumps(nested(129)))).param == "messages[0].tool_calls[0].function.arguments"


@pytest.mark.parametrize(
    ("name", "body", "param"),
    [
        ("priority", {"priority": 1}, "priority"),
        ("vllm_xargs", {"vllm_xargs": {"a": 1}}, "vllm_xargs"),
        ("kv_transfer_params", {"kv_transfer_params": {"prompt_token_ids": [1]}}, "kv_transfer_params"),
        ("ec_transfer_params", {"ec_transfer_params": {"a": 1}}, "ec_transfer_params"),
        ("chat_template", {"chat_template": "a"}, "chat_template"),
        (
            "chat_template",
            {"chat_template_kwargs": {"chat_template": "a"}},
            "chat_template_kwargs.chat_template",
        ),
        ("mm_kwargs", {"media_io_kwargs": {"video": {}}}, "media_io_kwargs"),
        (
            "grammar_backend",
            {"structured_outputs": {"regex": "a", "_backend": "x"}},
            "structured_outputs._backend",
        ),
        ("embeds", {"messages": user({"image_embeds": "AAAA"})}, "messages[0].content[0]"),
        ("embeds", {"messages": [{"reasoning": {"type": "prompt_embeds"}}]}, "messages[0].reasoning"),
    ],
)
def test_a_steering_field_needs_its_own_name_allowed(name: str, body: Body, param: str) -> None:
    refusal = refused(body, allow=set(Steering) - {name})
    assert (refusal.reason, refusal.param, name in refusal.message) == (Reason.NOT_ALLOWED, param, True)
    assert b"_backend" not in admitted(body, allow=[name]).body


def test_vllms_own_trust_flags_allow_too() -> None:
    facts = replace(FACTS, trust_chat_template=True, trust_mm_kwargs=True)
    admitted({"chat_template": "a", "mm_processor_kwargs": {"a": 1}}, facts=facts)


@pytest.mark.parametrize(
    "body", [{"priority": 2**31}, {"kv_transfer_params": {"prompt_token_ids": [FACTS.vocab_size]}}]
)
def test_an_allowed_field_is_still_bounded(body: Body) -> None:
    assert refused(body, allow=Steering).reason is Reason.INVALID_VALUE


def test_only_known_headers_are_forwarded() -> None:
    kept = {
        "traceparent": "00-1",
        "x-request-id": "r",
        "x-session-id": "s",
        "anthropic-version": "2023-06-01",
    }
    secret = {"authorization": "Bearer k", "x-api-key": "k", "anthropic-api-key": "k", "cookie": "k"}
    assert admitted({}, headers=kept | secret).headers == kept


@pytest.mark.parametrize("value", ["x" * 1025, "a\r\nb"])
def test_a_forwarded_header_is_bounded(value: str) -> None:
    assert refused({}, headers={"x-request-id": value}).param == "x-request-id"


@pytest.mark.parametrize(
    ("header", "name"), [("x-vllm-priority", "priority"), ("x-data-parallel-rank", "data_parallel_rank")]
)
def test_a_steering_header_needs_allowing(header: str, name: str) -> None:
    assert refused({}, headers={header: "1"}).param == header
    assert admitted({}, headers={header: "1"}, allow=[name]).headers == {header: "1"}
    assert refused({}, headers={header: "9" * 20}, allow=[name]).param == header


def test_every_steering_name_is_documented() -> None:
    assert set(COVERS) == set(Steering)
