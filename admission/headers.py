"""The headers that may reach vLLM. Keys, cookies and everything else stop here."""

from collections.abc import Mapping

from admission import values
from admission.errors import invalid
from admission.scope import Scope
from admission.steering import Steering
from admission.values import INT32_MAX

FORWARDED = (
    "traceparent",
    "tracestate",
    "x-request-id",
    "x-session-id",
    "anthropic-version",
    "anthropic-beta",
    "endpoint-load-metrics-format",
)
# Each is an integer, with this least value.
STEERING = {
    "x-vllm-priority": (Steering.PRIORITY, -INT32_MAX - 1),
    "x-data-parallel-rank": (Steering.DATA_PARALLEL_RANK, 0),
}


def forwarded_headers(headers: Mapping[str, str], scope: Scope) -> dict[str, str]:
    result = {}
    for name in FORWARDED:
        if value := headers.get(name):
            if not (value.isascii() and value.isprintable()):
                raise invalid(name, "printable ASCII", value)
            result[name] = values.name(value, name, scope)
    for name, (steering, low) in STEERING.items():
        if value := headers.get(name):
            scope.require(steering, name)
            result[name] = str(values.integer(value, name, low, INT32_MAX))
    return result
