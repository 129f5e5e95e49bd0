"""What has to hold in Serve's HTTP proxy, which buffers a body whether or not the ingress reads it."""

import os
from collections.abc import Mapping
from pathlib import Path

from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from admission.config import ConfigError
from admission.errors import Reason, Refusal
from admission.limits import MIB
from admission.request import Route
from deployments.ingress.gate import request_id
from deployments.ingress.replies import headers_of, refusal_response

# Ray reads these before any of the application's code runs, so only whoever starts a node can set them.
NODE_ENVIRONMENT = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": f"{__name__}.middleware",
}
_CAP_VARIABLE = "GRAMMARGATE_PROXY_BODY_BYTES"
_REQUEST_ID = b"x-request-id"
# Serve obeys these. The first would keep a request running after its caller has left.
_STEERING = {
    b"x-request-disconnect-disabled",
    b"x-request-timeout-seconds",
    b"serve-multiplexed-model-id",
    b"x-session-id",
}


def require_guarded_node(environ: Mapping[str, str] = os.environ) -> None:
    if missing := [f"{name}={value}" for name, value in NODE_ENVIRONMENT.items() if environ.get(name) != value]:
        raise ConfigError(
            f"This Ray node was started without {', '.join(missing)}, so Ray's token, the proxy's body limit or "
            "silence would not hold. Start every node with cluster/start-node, or with cluster/node.env loaded."
        )


def guard_the_coming_node() -> None:
    """Does what cluster/start-node does, for a Ray that this process goes on to start."""
    for name, value in NODE_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    # Without this file, Ray's dashboard asks cloud metadata addresses where it runs.
    if not (bootstrap := Path.home() / "ray_bootstrap_config.yaml").exists():
        bootstrap.write_text("{}\n")


def middleware() -> list[Middleware]:
    return [Middleware(ProxyGuard, max_body_bytes=int(os.environ.get(_CAP_VARIABLE, 64 * MIB)))]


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
            route = Route(scope["path"]) if scope["path"] in list(Route) else None
            await refusal_response(Refusal(Reason.BODY_TOO_LARGE, why), route)(scope, receive, send_with_id)
