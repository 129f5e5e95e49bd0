"""Small readings of an ASGI scope, and a refusal as an HTTP response."""

from starlette.responses import Response
from starlette.types import Scope

from admission.errors import Refusal
from admission.request import Route
from admission.wire import error_body

CALLER_LEFT = 499

_ROUTES = {route.value: route for route in Route}


def path_of(scope: Scope) -> str:
    return str(scope["path"].removeprefix(scope.get("root_path", "")))


def route_of(scope: Scope) -> Route | None:
    return _ROUTES.get(path_of(scope))


def headers_of(scope: Scope) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}


def local_host(scope: Scope) -> str | None:
    host, port = scope.get("server") or (None, None)
    return None if port is None else host


def refusal_response(refusal: Refusal, route: Route | None) -> Response:
    headers = {"retry-after": str(refusal.retry_after_s)} if refusal.retry_after_s else {}
    return Response(error_body(refusal, route), refusal.reason.status, headers, "application/json")
