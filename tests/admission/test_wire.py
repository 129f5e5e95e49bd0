"""The real SDKs read these bytes, through a transport that opens no socket."""

from typing import Any

import anthropic
import httpx2
import openai
import pytest

from admission.errors import Reason, Refusal
from admission.request import Route
from admission.wire import error_body, error_event
from tests.admission.cases import HI

REFUSAL = Refusal(Reason.CONSTRAINT_VIOLATED, "It broke\nthe schema.", "response_format")
ERROR = {
    "message": REFUSAL.message,
    "type": "invalid_request_error",
    "param": "response_format",
    "code": "constraint_violated",
}


def client(sdk: Any, route: Route, stream: bool) -> Any:
    reply = httpx2.Response(
        200 if stream else REFUSAL.reason.status,
        content=error_event(REFUSAL, route, 7) if stream else error_body(REFUSAL, route),
        headers={"content-type": "text/event-stream" if stream else "application/json"},
    )
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: reply))
    return sdk(api_key="k", base_url="http://mock.invalid", http_client=http, max_retries=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the SDK deprecates completions
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", [Route.CHAT, Route.COMPLETIONS, Route.RESPONSES])
def test_the_openai_sdk_raises_with_the_code_and_field(route: Route, stream: bool) -> None:
    sdk = client(openai.OpenAI, route, stream)
    create, arguments = {
        Route.CHAT: (sdk.chat.completions.create, {"messages": [HI]}),
        Route.COMPLETIONS: (sdk.completions.create, {"prompt": "Hi"}),
        Route.RESPONSES: (sdk.responses.create, {"input": "Hi"}),
    }[route]
    with pytest.raises(openai.APIError) as caught:
        list(create(model="m", stream=stream, **arguments))
    assert (caught.value.code, caught.value.param, caught.value.body) == (
        ERROR["code"],
        ERROR["param"],
        ERROR,
    )


@pytest.mark.parametrize("stream", [False, True])
def test_the_anthropic_sdk_raises_with_the_code_and_field(stream: bool) -> None:
    sdk = client(anthropic.Anthropic, Route.MESSAGES, stream)
    with pytest.raises(anthropic.APIStatusError) as caught:
        list(sdk.messages.create(model="m", max_tokens=1, messages=[HI], stream=stream))
    assert caught.value.body == {"type": "error", "error": ERROR}


def test_a_responses_error_is_also_that_protocols_own_event() -> None:
    name, data = error_event(REFUSAL, Route.RESPONSES, 7).decode().strip().split("\n")
    event = openai.types.responses.ResponseErrorEvent.model_validate_json(data.removeprefix("data: "))
    assert (name, event.code, event.sequence_number) == ("event: error", ERROR["code"], 7)


def test_each_protocol_has_its_own_error_types() -> None:
    busy = Refusal(Reason.OVERLOADED, "Busy.")
    assert b'"overloaded_error"' in error_body(busy, Route.COUNT_TOKENS)
    assert b'"server_error"' in error_body(busy, None)
