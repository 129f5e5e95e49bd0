"""Gives each HTTP request an id, and accounts for it in the metrics and the log."""

import logging
import time
from collections.abc import Collection

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from compile_tier import metrics
from deployments.ingress.replies import CALLER_LEFT, headers_of, path_of, request_id

logger = logging.getLogger(__name__)


class AccessMiddleware:
    """Logs no text of the caller's but a checked id: a path that is not a route is logged as `other`."""

    def __init__(self, app: ASGIApp, paths: Collection[str], logged: Collection[str]) -> None:
        self._app, self._paths, self._logged = app, paths, logged

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start, status = time.perf_counter(), CALLER_LEFT
        state = scope["state"] = {"request_id": request_id(headers_of(scope)), "tenant": "-", "code": "-"}

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", state["request_id"].encode())]
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        finally:
            path = path_of(scope)
            route = path if path in self._paths else "other"
            metrics.REQUESTS.labels(route, status).inc()
            if route in self._logged:
                line = "%s %d %.0fms request=%s tenant=%s code=%s"
                elapsed_ms = 1e3 * (time.perf_counter() - start)
                logger.info(line, route, status, elapsed_ms, state["request_id"], state["tenant"], state["code"])
