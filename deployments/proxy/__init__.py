"""What runs inside Serve's HTTP proxy, on each node of a cluster."""

from starlette.middleware import Middleware

from deployments.proxy import shortcut
from deployments.proxy.guard import ProxyGuard, body_cap


def middleware() -> list[Middleware]:
    """Each proxy calls this as it starts, since its node's environment names it."""
    shortcut.install()
    return [Middleware(ProxyGuard, max_body_bytes=body_cap())]
