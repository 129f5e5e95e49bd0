"""Sends a fragment of a body through `admit`."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import pytest

from admission.admit import admit
from admission.errors import Refusal
from admission.limits import Limits
from admission.request import Admitted, ModelFacts, Route
from tests.admission.cases import Body, base_body

FACTS = ModelFacts(("smol", "adapter"), 49152, 8192, max_logprobs=20, end_token_ids=(0, 2))
DEFAULTS = Limits()
TIGHT = Limits.model_validate(
    {
        "max_grammar_bytes": "16KiB",
        "max_depth": 32,
        "max_messages": 20,
        "max_content_parts": 10,
        "max_item_parts": 4,
        "max_message_keys": 60,
        "max_tools": 3,
        "max_tools_bytes": "32KiB",
        "max_template_bytes": 500,
        "max_option_bytes": 300,
        "max_name_bytes": 64,
        "max_stop_bytes": 9,
        "max_n": 12,
        "max_sequences": 16,
        "max_repetition_window": 8,
        "max_examples": 2,
        "max_example_bytes": 100,
    }
)


def admitted(
    body: Body | bytes,
    route: Route = Route.CHAT,
    *,
    limits: Limits = DEFAULTS,
    allow: Iterable[str] = (),
    facts: ModelFacts = FACTS,
    headers: Mapping[str, str] | None = None,
) -> Admitted:
    """A dict is laid over the route's smallest request; bytes are sent as they are."""
    data = body if isinstance(body, bytes) else json.dumps(base_body(route) | body).encode()
    return admit(route, data, headers or {}, limits, frozenset(allow), {"main": facts})


def forwarded(body: Body | bytes, route: Route = Route.CHAT, **options: Any) -> Body:
    return json.loads(admitted(body, route, **options).body)


def refused(body: Body | bytes, route: Route = Route.CHAT, **options: Any) -> Refusal:
    with pytest.raises(Refusal) as caught:
        admitted(body, route, **options)
    return caught.value
