"""Bounds what reaches Serve's own code, which obeys headers and buffers a body whether or not it is read."""

import os

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from admission.errors import Reason, Refusal
from admission.limits import MIB
from deployments.ingress.replies import headers_of, refusal_response, request_id, route_of

_CAP_VARIABLE = "GRAMMARGATE_PROXY_BODY_BYTES"
_REQUEST_ID = b"x-request-id"
# Serve obeys these. The first would keep a request running after its caller has left.
_STEERING = {
    b"x-request-disconnect-disabled",
    b"x-request-timeout-seconds",
    b"serve-multiplexed-model-id",
    b"x-session-id",
}


def body_cap() -> int:
    return int(os.environ.get(_CAP_VARIABLE, 64 * MIB))


class ProxyGuard:
    """Caps every body, drops the headers that steer Serve, and leaves one checked request id."""

    def __init__(self, app: ASGIApp, max_body_bytes: int) -> None:
        self._app, self._max_body_bytes = app, max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        own_id = (_REQUEST_ID, request_id(headers_of(scope)).encode())
        kept = (each for each in scope["headers"] if each[0].replace(b"_", b"-") not in {*_STEERING, _REQUEST_ID})
        scope["headers"] = [*kept, own_id]
        received, started = 0, False

        async def capped_receive() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            return {"type": "http.disconnect"} if received > self._max_body_bytes else message

        async def send_with_id(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                message["headers"] = [*(each for each in message["headers"] if each[0] != _REQUEST_ID), own_id]
            await send(message)

        async def send_unless_cut(message: Message) -> None:
            if started or received <= self._max_body_bytes:
                await send_with_id(message)

        await self._app(scope, capped_receive, send_unless_cut)
        if received > self._max_body_bytes and not started:
            why = f"The body is over {self._max_body_bytes:,} bytes, the limit of the proxy ({_CAP_VARIABLE})."
            await refusal_response(Refusal(Reason.BODY_TOO_LARGE, why), route_of(scope))(scope, receive, send_with_id)
