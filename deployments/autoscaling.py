"""Scales a deployment on the load that its replicas report, since requests do not pass through Serve's handles."""

import math
from typing import Any

from deployments.settings import Replicas


def by_reported_load(context: Any) -> tuple[int, dict[str, Any]]:
    """Serve applies the bounds and the delays. `target_ongoing_requests` is the load that one replica should have."""
    loads = (context.aggregated_metrics or {}).get("load")
    if not loads:
        return context.target_num_replicas, {}
    return math.ceil(sum(loads.values()) / context.config.target_ongoing_requests), {}


def autoscaling(replicas: Replicas, target: float, up_s: float, down_s: float) -> dict[str, Any]:
    return {
        "min_replicas": replicas.min,
        "max_replicas": replicas.max,
        "target_ongoing_requests": target,
        "metrics_interval_s": 1.0,
        "look_back_period_s": 3.0,
        "upscale_delay_s": up_s,
        "downscale_delay_s": down_s,
        "policy": {"policy_function": f"{__name__}:{by_reported_load.__name__}"},
    }
