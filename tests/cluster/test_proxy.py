"""The guard in Serve's proxy, and the refusal to run without it."""

import os
from unittest import mock

import httpx
import pytest
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse

from admission.config import ConfigError
from deployments.app import ClusterIngress
from deployments.node import NODE_ENVIRONMENT, guard_the_coming_node, require_guarded_node
from deployments.proxy.guard import ProxyGuard

CAP = 100


async def proxy(scope, receive, send):
    """Like Serve's, it reads the whole body, adds a request id, and answers even if the caller has left."""
    request = Request(scope, receive)
    try:
        seen, status = {"bytes": len(await request.body()), "headers": dict(request.headers)}, 200
    except ClientDisconnect:
        seen, status = {}, 499
    await JSONResponse(seen, status, {"x-request-id": "serve"})(scope, receive, send)


async def post(path="/v1/chat/completions", **request):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(ProxyGuard(proxy, CAP)), base_url="http://g") as http:
        return await http.post(path, **request)


async def test_a_body_at_the_cap_passes_and_one_past_it_gets_a_413_in_the_routes_format():
    assert (await post(content=b" " * CAP)).json()["bytes"] == CAP
    reply = await post(content=b" " * (CAP + 1), headers={"x-request-id": "mine"})
    assert (reply.status_code, reply.json()["error"]["code"]) == (413, "body_too_large")
    assert reply.headers.get_list("x-request-id") == ["mine"]
    assert (await post("/v1/messages", content=b" " * (CAP + 1))).json()["type"] == "error"


async def test_a_body_of_no_declared_length_is_not_read_past_the_cap():
    chunks = iter([b" " * 60] * 50)

    async def body():
        for chunk in chunks:
            yield chunk

    assert (await post(content=body())).status_code == 413
    assert len(list(chunks)) == 48


@pytest.mark.parametrize(
    "name", ["x-request-disconnect-disabled", "X-Request-Timeout-Seconds", "serve_multiplexed_model_id"]
)
async def test_headers_that_steer_serve_are_dropped(name):
    seen = (await post(headers={name: "1", "x-api-key": "k"})).json()["headers"]
    assert name.lower() not in seen and seen["x-api-key"] == "k"


@pytest.mark.parametrize(("given", "kept"), [("job-7", True), ("two words", False), ("x" * 129, False)])
async def test_the_ingress_and_the_caller_see_one_checked_request_id(given, kept):
    reply = await post(headers={"x-request-id": given})
    assert reply.headers.get_list("x-request-id") == [reply.json()["headers"]["x-request-id"]]
    assert (reply.headers["x-request-id"] == given) == kept


@pytest.mark.parametrize("name", NODE_ENVIRONMENT)
async def test_the_ingress_will_not_start_on_a_node_that_lacks_a_guard_and_names_it(name):
    with mock.patch.dict(os.environ, NODE_ENVIRONMENT | {name: ""}), pytest.raises(ConfigError, match=name):
        await ClusterIngress.__init__(mock.Mock())


def test_a_ray_that_serve_run_starts_is_guarded(tmp_path):
    with mock.patch.dict(os.environ, {"HOME": str(tmp_path)}, clear=True):
        guard_the_coming_node()
        require_guarded_node()
    assert (tmp_path / "ray_bootstrap_config.yaml").read_text() == "{}\n"
