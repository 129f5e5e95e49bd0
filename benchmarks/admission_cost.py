"""What admission costs: a typical request, and bodies up to the limit.

python -m benchmarks.admission_cost
"""

import json
import time
from collections.abc import Callable
from typing import Any

from admission.admit import admit
from admission.errors import Refusal
from admission.limits import MIB, Limits
from admission.request import ModelFacts, Route
from benchmarks.tables import percentile, print_table

LIMITS = Limits()
MODELS = {"model": ModelFacts(("model",), 131_072, 131_072, 20, (2,))}
HEADERS = {"authorization": "Bearer key", "content-type": "application/json", "x-request-id": "1"}
SIZES = (1, 2, 4, 8, 16)


def schema(properties: int) -> dict[str, Any]:
    fields = {f"field_{n}": {"type": "string", "description": f"What field {n} holds."} for n in range(properties)}
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def chat(**fields: object) -> bytes:
    messages = [
        {"role": "system", "content": "Fill in the form."},
        {"role": "user", "content": "A note. " * 60},
    ]
    body = {"model": "model", "messages": messages, "temperature": 0.7, "max_tokens": 256, "stream": True}
    return json.dumps(body | fields, separators=(",", ":")).encode()


def with_schema(properties: int) -> bytes:
    return chat(response_format={"type": "json_schema", "json_schema": {"name": "r", "schema": schema(properties)}})


def user(content: object) -> dict[str, object]:
    return {"role": "user", "content": content}


SHAPES: dict[str, Callable[[int], bytes]] = {
    "One long message": lambda size: chat(messages=[user("Some prose. " * (size // 12))]),
    "Messages of 4 KiB": lambda size: chat(messages=[user("x" * 4072)] * (size // 4101)),
    "JSON quoted in a message": lambda size: chat(messages=[user('{"a":[1]},' * (size // 12))]),
    "Tiny values (refused)": lambda size: chat(documents=[[]] * (size // 3)),
    "Tiny values in an unknown field": lambda size: chat(unknown=[[]] * (size // 3)),
}


def cost_ms(body: bytes, runs: int) -> list[float]:
    """CPU time, so that other work on the machine does not count."""
    times = []
    for _ in range(runs):
        start = time.thread_time()
        try:
            admit(Route.CHAT, body, HEADERS, LIMITS, frozenset(), MODELS)
        except Refusal as refusal:
            assert refusal.param == "documents", refusal
        times.append((time.thread_time() - start) * 1000)
    return times


def main() -> None:
    sizes = (("1 KB", 13, 5000), ("70 KB", 850, 300), ("1 MB", 12_000, 30))
    times = {f"With a schema of {label}": cost_ms(with_schema(properties), runs) for label, properties, runs in sizes}
    rows = [[label, percentile(each, 50), percentile(each, 99)] for label, each in times.items()]
    print_table(["Chat request", "Median (ms)", "p99 (ms)"], rows)
    rows = [
        [label, *(percentile(cost_ms(build(size * MIB - 1024), 5), 50) for size in SIZES)]
        for label, build in SHAPES.items()
    ]
    print_table(["Median (ms)", *(f"{size} MiB" for size in SIZES)], rows)


if __name__ == "__main__":
    main()
