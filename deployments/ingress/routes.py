"""The HTTP routes. They are an allowlist: nothing else of vLLM's can be reached."""

import inspect
import pkgutil
from contextlib import suppress
from typing import Any

import orjson
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route as Endpoint

from admission.errors import Reason, Refusal
from admission.request import Route
from admission.tenants import Tenant
from compile_tier import metrics
from deployments.flags import HttpFlags
from deployments.ingress.access import AccessMiddleware
from deployments.ingress.gate import Gate
from deployments.ingress.relay import Relay
from deployments.ingress.replies import local_host, refusal_response
from deployments.ingress.scrape import Scraper

_PROBES = ("/health", "/ping", "/metrics")


def build_http_app(gate: Gate, scraper: Scraper, flags: HttpFlags) -> Starlette:
    def authenticate(request: Request) -> Tenant:
        return gate.authenticate(request.headers, local_host(request.scope))

    def require_a_model() -> None:
        if not gate.models.live:
            raise Refusal(Reason.UNAVAILABLE, "No model replica is ready.")

    async def health(_: Request) -> Response:
        require_a_model()
        return Response()

    async def models(request: Request) -> Response:
        authenticate(request)
        require_a_model()
        cards = [card for served in gate.served.values() for card in orjson.loads(served.listing)["data"]]
        return JSONResponse({"object": "list", "data": cards})

    async def version(_: Request) -> Response:
        require_a_model()
        return JSONResponse({"version": next(iter(gate.served.values())).version})

    async def exposition(request: Request) -> Response:
        """Open, as in vLLM, but only an operator's key shows the series that name tenants."""
        operator = False
        with suppress(Refusal):
            operator = authenticate(request).operator
        text = await scraper.exposition(with_tenants=operator)
        return Response(text, media_type="text/plain; version=0.0.4")

    relay = Relay(gate)
    endpoints = [
        *(Endpoint(route, relay, methods=["POST"]) for route in Route),
        Endpoint("/health", health),
        Endpoint("/ping", health, methods=["GET", "POST"]),
        Endpoint("/v1/models", models),
        Endpoint("/version", version),
        Endpoint("/metrics", exposition),
    ]
    paths = {str(endpoint.path) for endpoint in endpoints}
    logged = {*paths, "other"} - {*_PROBES, *flags.unlogged_paths} if flags.access_log else set()
    middleware = [
        Middleware(AccessMiddleware, paths=paths, logged=logged),
        *map(_operators_middleware, reversed(flags.middleware)),
        Middleware(CORSMiddleware, **flags.cors),
    ]
    handlers = {Refusal: _refuse, HTTPException: _refuse}
    app = Starlette(routes=endpoints, middleware=middleware, exception_handlers=handlers)  # type: ignore[arg-type]
    app.router.redirect_slashes = False
    return app


def _operators_middleware(name: str) -> Middleware:
    found: Any = pkgutil.resolve_name(name)
    return Middleware(BaseHTTPMiddleware, dispatch=found) if inspect.iscoroutinefunction(found) else Middleware(found)


async def _refuse(request: Request, error: Refusal | HTTPException) -> Response:
    if isinstance(error, HTTPException):
        reason = Reason.METHOD_NOT_ALLOWED if error.status_code == 405 else Reason.NOT_FOUND
        error = Refusal(reason, reason.meaning)
    if request.scope["path"] not in _PROBES:
        metrics.REFUSALS.labels(error.reason.value).inc()
    return refusal_response(error, None)
