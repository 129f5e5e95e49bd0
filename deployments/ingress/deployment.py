"""The ingress replica."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from ray import serve
from smg_grpc_proto import vllm_engine_pb2 as pb
from starlette.types import ASGIApp

from admission.config import validated
from admission.policy import Policy
from deployments import calls
from deployments.flags import HttpFlags
from deployments.garbage import collect_by_the_clock
from deployments.ingress import grpc_service
from deployments.ingress.gate import Gate
from deployments.ingress.listener import Listener
from deployments.ingress.routes import build_http_app
from deployments.ingress.scrape import Scraper
from deployments.ingress.tunnel import Tunnel
from deployments.link.member import Member


class Ingress:
    async def __init__(  # type: ignore[misc]
        self, models: list[str], flags: HttpFlags, listener: dict[str, Any] | None, *tiers: object
    ) -> None:
        """`tiers` are the other deployments. Binding them here is what makes them part of the application."""
        self._member = member = Member(calls.INGRESS)
        self._gate = gate = Gate(member, models)
        peers = [gate.ingresses, gate.models, member.peers(calls.CACHE), member.peers(calls.COMPILE)]
        self._app = build_http_app(gate, Scraper(peers, [calls.INGRESS, calls.COMPILE, calls.CACHE, *models]), flags)
        self._listener = Listener(self._app, listener) if listener else None
        self._tunnel = Tunnel(self._app, member.server, member.tasks)
        self._started = False
        member.tasks.spawn(collect_by_the_clock())

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return self._app

    async def reconfigure(self, config: dict[str, Any]) -> None:
        """Serve calls this before the first request, and whenever the policy changes."""
        self._gate.configure(validated(Policy, config))
        if not self._started:
            self._started = True
            await self._member.join()
            if self._listener:
                await self._listener.start()

    async def Generate(self, request: Any, grpc_context: Any) -> AsyncIterator[Any]:
        async with aclosing(grpc_service.generate(self._gate, request, grpc_context)) as responses:
            async for response in responses:
                yield response

    async def HealthCheck(self, request: Any) -> Any:
        return pb.HealthCheckResponse(healthy=bool(self._gate.models.live))

    async def __del__(self) -> None:
        if self._listener and self._listener.started:
            await self._listener.stop()
        await self._member.leave(lambda: self._tunnel.open)  # and not for the slots that it counts for others
        self._gate.close()


AsgiIngress = serve.ingress()(Ingress)
