"""Small readings of a request, and a refusal as an HTTP response."""

import re
import secrets
from collections.abc import Mapping

from starlette.responses import Response
from starlette.types import Scope

from admission.errors import Refusal
from admission.request import Route
from admission.wire import error_body

CALLER_LEFT = 499

_ROUTES = {route.value: route for route in Route}
_REQUEST_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)


def path_of(scope: Scope) -> str:
    return str(scope["path"].removeprefix(scope.get("root_path", "")))


def route_of(scope: Scope) -> Route | None:
    return _ROUTES.get(path_of(scope))


def headers_of(scope: Scope) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}


def request_id(headers: Mapping[str, str]) -> str:
    """The caller's, if it is safe in a header and a log line."""
    given = headers.get("x-request-id", "")
    return given if _REQUEST_ID.fullmatch(given) else secrets.token_hex(12)


def local_host(scope: Scope) -> str | None:
    host, port = scope.get("server") or (None, None)
    return None if port is None else host


def refusal_response(refusal: Refusal, route: Route | None) -> Response:
    headers = {"retry-after": str(refusal.retry_after_s)} if refusal.retry_after_s else {}
    return Response(error_body(refusal, route), refusal.reason.status, headers, "application/json")
