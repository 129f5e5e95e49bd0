"""What a Ray node of a cluster has to be started with."""

import os
from collections.abc import Mapping
from pathlib import Path

from admission.config import ConfigError

# Ray reads these before any of the application's code runs, so only whoever starts a node can set them.
NODE_ENVIRONMENT = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "deployments.proxy.middleware",
}


def require_guarded_node(environ: Mapping[str, str] = os.environ) -> None:
    if missing := [f"{name}={value}" for name, value in NODE_ENVIRONMENT.items() if environ.get(name) != value]:
        raise ConfigError(
            f"This Ray node was started without {', '.join(missing)}, so Ray's token, the proxy's body limit or "
            "silence would not hold. Start every node with cluster/start-node, or with cluster/node.env loaded."
        )


def guard_the_coming_node() -> None:
    """Does what cluster/start-node does, for a Ray that this process goes on to start."""
    for name, value in NODE_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    # Without this file, Ray's dashboard asks cloud metadata addresses where it runs.
    if not (bootstrap := Path.home() / "ray_bootstrap_config.yaml").exists():
        bootstrap.write_text("{}\n")
