"""Sends the proxy's requests to an ingress replica over a link. tests/cluster/test_shortcut.py pins the hook.

Serve's own way costs about 2 ms of CPU for each streamed chunk. The proxy still routes, counts and drains, and
its own way remains for other applications, and for the moments in which no ingress replica is linked.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

from ray.serve._private.http_util import get_http_response_status, send_http_response_on_exception
from ray.serve._private.proxy import HTTPProxy
from ray.serve._private.proxy_request_response import ResponseStatus
from starlette.types import Receive, Scope

from admission.errors import Refusal
from compile_tier.tasks import Background
from deployments import calls
from deployments.ingress.replies import CALLER_LEFT, refusal_response, route_of
from deployments.link.client import Client, LinkLost
from deployments.link.directory import Directory
from deployments.link.peers import Peers, least_busy

_CARRIED = (
    "type", "http_version", "method", "scheme", "path", "root_path", "query_string", "headers", "client", "server",
)  # fmt: skip


def install() -> None:
    through_serve, tasks = HTTPProxy.send_request_to_replica, Background()
    ingresses: dict[str, Peers] = {}  # by application

    def send_request_to_replica(proxy: Any, **asked: Any) -> Any:
        target, request = asked["handle"].deployment_id, asked["proxy_request"]
        if target.name == calls.INGRESS and request.request_type == "http":
            if target.app_name not in ingresses:
                ingresses[target.app_name] = Peers(Directory(target.app_name), calls.INGRESS, tasks)
            serving = [peer for peer in ingresses[target.app_name].live if peer.advert.serving]
            if peer := least_busy([peer for peer in serving if peer.advert.node == proxy._node_id] or serving):
                name = asked["internal_request_id"]
                return carry(peer.link, name, request.scope, request.receive, proxy.request_timeout_s)
        return through_serve(proxy, **asked)

    HTTPProxy.send_request_to_replica = send_request_to_replica


async def carry(
    link: Client, name: str, scope: Scope, receive: Receive, timeout_s: float | None
) -> AsyncGenerator[Any]:
    """The reply's ASGI messages and then its status, as the proxy expects. `name` is unique to the request."""
    code = None
    feeding = asyncio.create_task(_feed(link, name, receive, timeout_s))
    try:
        with link.open(calls.HTTP, (name, {key: scope[key] for key in _CARRIED})) as call:
            feeding.add_done_callback(lambda _: call.end(LinkLost()))
            while messages := await call.ready():
                for message in messages:
                    if message:
                        code = code or message["status"]
                        yield message
                    else:
                        await link.call(calls.HTTP_READ, name)
    except Refusal as refusal:
        if not code:  # otherwise the proxy closes the connection, which tells the caller that its reply was cut
            code, messages = _failure(feeding.result() if feeding.done() else None, refusal, scope)
            for message in messages:
                yield message
    finally:
        feeding.cancel()
    yield ResponseStatus(code=str(code), is_error=not code or code >= 400)


async def _feed(link: Client, name: str, receive: Receive, timeout_s: float | None) -> Any:
    """Passes the body on as fast as the ingress reads it. Returns the status that ends it, if the link holds."""
    with suppress(Refusal):
        try:
            async with asyncio.timeout(timeout_s):
                while (message := await receive())["type"] == "http.request":
                    await link.call(calls.HTTP_BODY, (name, dict(message)))
        except TimeoutError as error:
            return get_http_response_status(error, timeout_s, name)
        return ResponseStatus(code=CALLER_LEFT)


def _failure(status: Any, refusal: Refusal, scope: Scope) -> tuple[int, list[dict[str, Any]]]:
    if status:
        return status.code, send_http_response_on_exception(status, response_started=False)
    response = refusal_response(refusal, route_of(scope))
    start = {"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers}
    return response.status_code, [start, {"type": "http.response.body", "body": response.body}]
