"""One HTTP request with a body, from its first byte to the end of its reply."""

import asyncio
import logging
import time
from collections import Counter
from contextlib import aclosing

from starlette.types import Message, Receive, Scope, Send

from admission.body import body_too_large
from admission.errors import Reason, Refusal, internal_error
from admission.limits import MIB
from admission.request import Route
from admission.tenants import Tenant
from admission.wire import error_event
from compile_tier import metrics
from compile_tier.spec import Caller
from deployments.calls import Head
from deployments.ingress.gate import Gate
from deployments.ingress.replies import headers_of, local_host, path_of, refusal_response

_BODY_S = 120.0
_OPEN_BODY_BYTES = 512 * MIB  # of one tenant's open requests together, in one ingress replica

logger = logging.getLogger(__name__)


class Relay:
    """The ASGI endpoint of every route that takes a body."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._open_bytes: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        passage = _Passage(Route(path_of(scope)), scope, receive, send)
        try:
            tenant = self._gate.authenticate(passage.headers, local_host(scope))
            scope["state"]["tenant"] = tenant.name
            async with self._gate.slots.hold(tenant.name, tenant.limits.max_concurrent_requests):
                try:
                    await passage.relay(self._gate, tenant, await self._read(passage, tenant))
                finally:
                    self._open_bytes[tenant.name] -= passage.body_bytes
        except _Disconnected:
            pass
        except Refusal as refusal:
            await passage.refuse(refusal)
        except Exception:
            logger.exception("request %s failed", scope["state"]["request_id"])
            await passage.refuse(internal_error())

    async def _read(self, passage: "_Passage", tenant: Tenant) -> bytes:
        limit, parts = tenant.limits.max_body_bytes, []
        declared = passage.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > limit:
            raise body_too_large(tenant.limits)
        # As in vLLM. It also keeps a web page from posting to a keyless server without a preflight.
        if passage.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal(Reason.INVALID_JSON, "Send the body with `Content-Type: application/json`.")
        try:
            async with asyncio.timeout(_BODY_S):
                while True:
                    message = await passage.receive()
                    if message["type"] == "http.disconnect":
                        raise _Disconnected
                    parts.append(message.get("body", b""))
                    passage.body_bytes += len(parts[-1])
                    self._open_bytes[tenant.name] += len(parts[-1])
                    if passage.body_bytes > limit:
                        raise body_too_large(tenant.limits)
                    if self._open_bytes[tenant.name] > max(_OPEN_BODY_BYTES, limit):
                        advice = "Your open requests hold too many bytes. Retry when one has ended."
                        raise Refusal(Reason.TOO_MANY_REQUESTS, advice)
                    if not message.get("more_body"):
                        return b"".join(parts)
        except TimeoutError:
            raise Refusal(Reason.INVALID_JSON, f"The body did not arrive within {_BODY_S:g} s.") from None


class _Disconnected(Exception):
    pass


class _Passage:
    def __init__(self, route: Route, scope: Scope, receive: Receive, send: Send) -> None:
        self.headers, self.receive = headers_of(scope), receive
        self.body_bytes = 0
        self._route, self._scope, self._send = route, scope, send
        self._events: int | None = None  # sent so far, once the reply has begun

    async def relay(self, gate: Gate, tenant: Tenant, body: bytes) -> None:
        """Until the reply ends or the caller leaves, which cancels all that waits on its behalf."""
        work = asyncio.create_task(self._forward(gate, tenant, body))
        gone = asyncio.ensure_future(self.receive())
        try:
            await asyncio.wait([work, gone], return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                work.result()
        finally:
            work.cancel()
            gone.cancel()

    async def refuse(self, refusal: Refusal) -> None:
        metrics.REFUSALS.labels(refusal.reason.value).inc()
        self._scope["state"]["code"] = refusal.reason.value
        if self._events is None:
            await refusal_response(refusal, self._route)(self._scope, self.receive, self._send)
        else:
            await self._send(_body(error_event(refusal, self._route, self._events), more=False))

    async def _forward(self, gate: Gate, tenant: Tenant, body: bytes) -> None:
        start, send = time.perf_counter(), self._send
        caller = Caller(tenant.name, tenant.weight, "{}:{}".format(*self._scope.get("client") or ("", "")))
        admitted = await gate.admit(self._route, body, self.headers, tenant, caller)
        timing = (b"server-timing", b"admission;dur=%.2f" % (1e3 * (time.perf_counter() - start)))
        head: list[Message] = []
        parts: list[bytes] = []
        async with aclosing(gate.relay(admitted, self._scope["state"]["request_id"], tenant, caller)) as reply:
            async for items in reply:
                for item in items:
                    if isinstance(item, Head):
                        head.append({"type": "http.response.start", "status": 200, "headers": [timing, *item.headers]})
                    else:
                        parts.append(item)
                if admitted.stream:
                    if head:
                        await send(head.pop())
                    chunk = b"".join(parts)
                    self._events = (self._events or 0) + chunk.count(b"\ndata: ")
                    parts.clear()
                    await send(_body(chunk, more=True))
        if head:
            await send(head.pop())
        await send(_body(b"".join(parts), more=False))


def _body(data: bytes, more: bool) -> Message:
    return {"type": "http.response.body", "body": data, "more_body": more}
