"""The way from Serve's proxy to the ingress: Serve's real proxy class, a real link, and a small application."""

import asyncio
import json
from types import SimpleNamespace
from unittest import mock

import pytest
from ray.serve._private.common import DeploymentID
from ray.serve._private.proxy import HTTPProxy
from starlette.requests import Request
from starlette.responses import Response

from compile_tier.tasks import Background
from deployments.calls import Advert
from deployments.ingress.tunnel import Tunnel
from deployments.link.client import Client
from deployments.link.server import Server
from deployments.proxy import shortcut


class Ingress:
    def __init__(self):
        self.server, self.reached, self.told_of_leaving = Server(advert=None), asyncio.Event(), asyncio.Event()
        self.tunnel = Tunnel(self.app, self.server, Background())

    async def linked(self, node, serving=True):
        self.link, self.advert = Client(lambda _: None, lambda: None), Advert("ingress", 0, node, serving=serving)
        await self.link.connect(await self.server.listen("127.0.0.1"))
        return self

    async def app(self, scope, receive, send):
        request = Request(scope, receive)
        self.reached.set()
        if request.url.path == "/echo":
            seen = f"{self.advert.node} {request.client.host} {request.headers['x-a']} {request.url.query} "
            await Response(seen.encode() + await request.body(), 201)(scope, receive, send)
        elif request.url.path == "/long":
            await send({"type": "http.response.start", "status": 200, "headers": []})
            for self.parts in range(1, 101):
                await send({"type": "http.response.body", "body": b"x" * 10_000, "more_body": self.parts < 100})
        elif request.url.path == "/unread":
            await asyncio.sleep(0.05)
            await Response(status_code=401)(scope, receive, send)
        else:
            if request.url.path == "/stream":
                await send({"type": "http.response.start", "status": 200, "headers": []})
            while (await receive())["type"] != "http.disconnect":
                pass
            self.told_of_leaving.set()


class Site:
    def __init__(self, live):
        self.live, self.deployment, self.reading = live, "ingress", asyncio.Event()
        self.reading.set()
        router = mock.Mock(match_route=lambda _: ("/", self.handle(), False), match_route_pattern=lambda *_: "/")
        self.proxy = HTTPProxy("here", "127.0.0.1", False, router, "proxy")

    def handle(self):
        return SimpleNamespace(deployment_id=DeploymentID(self.deployment, "app"))

    def start(self, path, *parts):
        self.inbox, self.sent = asyncio.Queue(), []
        for number, part in enumerate(parts, 1):
            self.inbox.put_nowait({"type": "http.request", "body": part, "more_body": number < len(parts)})
        scope = {"type": "http", "http_version": "1.1", "method": "POST", "scheme": "http", "root_path": ""}
        scope |= {"path": path, "query_string": b"q=1", "client": ("10.0.0.9", 5), "server": ("10.0.0.1", 8000)}
        scope["headers"] = [(b"x-request-id", b"r"), (b"x-a", b"header")]

        async def send(message):
            await self.reading.wait()
            self.sent.append(message)

        return asyncio.create_task(self.proxy(scope, self.inbox.get, send))

    @property
    def reply(self):
        return self.sent[0]["status"], b"".join(message["body"] for message in self.sent[1:])


@pytest.fixture
async def site(monkeypatch):
    async def through_serve(*_, **__):
        yield {"type": "http.response.start", "status": 299}
        yield shortcut.ResponseStatus(code="299")

    ingresses = [await Ingress().linked("here"), await Ingress().linked("there")]
    monkeypatch.setattr("ray.serve._private.proxy.RequestIngressMetrics", mock.Mock())
    monkeypatch.setattr(HTTPProxy, "send_request_to_replica", through_serve)
    made = Site(list(ingresses))
    monkeypatch.setattr(shortcut, "Peers", lambda *_: made)
    shortcut.install()
    yield made
    assert made.proxy._ongoing_requests == 0
    for each in ingresses:
        each.server.close()


async def test_a_request_crosses_whole_to_the_ingress_on_the_proxys_node_or_else_to_another(site):
    for node in ["here"] * 5 + ["there"]:
        site.live = site.live[node == "there" :]
        await site.start("/echo", b"a" * 70_000, b"b")
        assert site.reply == (201, f"{node} 10.0.0.9 header q=1 {'a' * 70_000}b".encode())


async def test_serve_carries_other_applications_and_requests_that_no_ingress_is_ready_for(site):
    site.deployment = "another"
    await site.start("/echo", b"")
    assert site.reply[0] == 299
    site.deployment, site.live[0].advert = "ingress", Advert("ingress", 0, "here")
    del site.live[1]
    await site.start("/echo", b"")
    assert site.reply[0] == 299


async def test_a_body_that_the_ingress_does_not_read_is_not_taken_from_the_caller(site):
    await site.start("/unread", *[b"part"] * 100)
    assert site.reply[0] == 401 and site.inbox.qsize() > 90


async def test_a_reply_waits_in_the_ingress_for_a_caller_that_is_not_reading(site):
    site.reading.clear()
    request, ingress = site.start("/long", b""), site.live[0]
    await ingress.reached.wait()
    await asyncio.sleep(0.05)
    assert ingress.parts < 20 and ingress.tunnel.open
    site.reading.set()
    await request
    assert site.reply == (200, b"x" * 1_000_000)


@pytest.mark.parametrize("path", ["/wait", "/stream"])
async def test_the_proxy_counts_an_open_request_and_the_ingress_learns_that_its_caller_left(site, path):
    request, ingress = site.start(path, b""), site.live[0]
    await ingress.reached.wait()
    assert site.proxy._ongoing_requests == len(ingress.tunnel.open) == 1
    site.inbox.put_nowait({"type": "http.disconnect"})
    await asyncio.wait_for(asyncio.gather(request, ingress.told_of_leaving.wait()), 5)
    assert not ingress.tunnel.open


async def test_the_proxys_request_timeout_holds(site):
    site.proxy.request_timeout_s = 0.05
    await site.start("/wait", b"")
    assert site.reply[0] == 408
    await asyncio.wait_for(site.live[0].told_of_leaving.wait(), 5)


async def test_an_ingress_lost_before_it_answers_is_a_503_in_the_routes_format(site):
    request = site.start("/v1/messages", b"")
    await site.live[0].reached.wait()
    site.live[0].server.close()
    await request
    assert site.reply[0] == 503 and json.loads(site.reply[1])["type"] == "error"
    assert (b"retry-after", b"1") in site.sent[0]["headers"]


async def test_a_stream_whose_ingress_is_lost_is_not_ended_as_if_it_were_whole(site):
    request = site.start("/stream", b"")
    await site.live[0].reached.wait()
    site.live[0].server.close()
    await request
    assert [message["type"] for message in site.sent] == ["http.response.start"]
