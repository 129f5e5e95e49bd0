"""gRPC `Generate`, through the same gate as HTTP."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from grpc import StatusCode

from admission.body import body_too_large
from admission.errors import Reason, Refusal
from admission.request import Route
from compile_tier import metrics
from compile_tier.spec import Caller
from deployments.ingress.gate import Gate
from deployments.ingress.grpc_messages import Responses, completion_request, field_name
from deployments.ingress.replies import CALLER_LEFT, request_id

_CODES = {
    401: StatusCode.UNAUTHENTICATED,
    403: StatusCode.PERMISSION_DENIED,
    429: StatusCode.RESOURCE_EXHAUSTED,
    500: StatusCode.INTERNAL,
    503: StatusCode.UNAVAILABLE,
}


async def generate(gate: Gate, request: Any, context: Any) -> AsyncGenerator[Any]:
    status = CALLER_LEFT
    try:
        async with aclosing(_responses(gate, request, context)) as responses:
            async for response in responses:
                yield response
        status = 200
    except Refusal as refusal:
        status, param = refusal.reason.status, refusal.param and field_name(refusal.param, request)
        metrics.REFUSALS.labels(refusal.reason.value).inc()
        context.set_code(_CODES.get(status, StatusCode.INVALID_ARGUMENT))
        context.set_details(f"{refusal.reason.value}: {f'{param}: ' if param else ''}{refusal.message}")
        raise RuntimeError(refusal.reason.value) from None  # only an exception carries the status to the proxy
    except Exception:
        status = Reason.INTERNAL.status
        raise
    finally:
        metrics.REQUESTS.labels("grpc", status).inc()


async def _responses(gate: Gate, request: Any, context: Any) -> AsyncGenerator[Any]:
    if not gate.tenants.keyed:
        raise Refusal(Reason.FORBIDDEN, "gRPC listens on every interface, so it is served only with keys.")
    headers = {name: value for name, value in context.invocation_metadata() if isinstance(value, str)}
    tenant = gate.tenants.authenticate(headers)
    caller = Caller(tenant.name, tenant.weight, context.peer())
    if request.ByteSize() > tenant.limits.max_body_bytes:
        raise body_too_large(tenant.limits)
    async with gate.slots.hold(tenant.name, tenant.limits.max_concurrent_requests):
        body = completion_request(request, headers.get("model"))
        admitted = await gate.admit(Route.COMPLETIONS, body, headers, tenant, caller)
        responses = Responses(request.stream)
        identity = request_id({"x-request-id": request.request_id})
        async with aclosing(gate.relay(admitted, identity, tenant, caller)) as reply:
            async for items in reply:
                for item in items:
                    for response in responses.read(item) if isinstance(item, bytes) else ():
                        yield response
