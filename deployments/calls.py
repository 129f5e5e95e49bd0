"""Everything that one tier can ask of another."""

from typing import Any

from msgspec import Struct

from admission.request import Admitted, ModelFacts
from compile_tier.plan import Sealed
from compile_tier.planner import Examination, Order
from compile_tier.shard import Verdict
from compile_tier.spec import Budget, Caller
from compile_tier.vocabulary import Vocabulary
from deployments.link.wire import Method

INGRESS, MODEL, CACHE, COMPILE = "ingress", "model", "cache", "compile"

Asgi = dict[str, Any]  # a scope or a message


class Served(Struct, frozen=True):
    facts: ModelFacts
    listing: bytes  # vLLM's answer to /v1/models
    version: str


class Advert(Struct, frozen=True):
    """What a replica tells its callers about itself."""

    deployment: str
    rank: int
    node: str = ""
    draining: bool = False
    serving: bool = False  # an ingress replica that has its policy and has found a model
    served: Served | None = None  # a model replica's
    vocabularies: frozenset[str] = frozenset()  # those that a compile actor has learned


class Forward(Struct, frozen=True):
    admitted: Admitted
    request_id: str
    caller: Caller
    budget: Budget
    max_logprobs_at_once: int


class Head(Struct, frozen=True):
    """Opens a successful reply, whose body follows as bytes. Anything else is a Refusal."""

    headers: list[tuple[bytes, bytes]]


# Of a model replica.
FORWARD: Method[Forward, Head | bytes] = Method("forward", Forward, Head | bytes)

# Of a cache shard.
RESOLVE: Method[Order, Sealed] = Method("resolve", Order, Sealed)
CONDEMN: Method[Verdict, None] = Method("condemn", Verdict, None)

# Of a compile actor.
LEARN: Method[Vocabulary, None] = Method("learn", Vocabulary, None)
PLAN: Method[Order, Sealed] = Method("plan", Order, Sealed)
EXAMINE: Method[Examination, list[bool]] = Method("examine", Examination, list[bool])
SUSPEND: Method[tuple[str, float], None] = Method("suspend", tuple[str, float], None)  # tenant, seconds

# Of an ingress replica. A request's unique name comes with its scope, and with each part of its body.
HTTP: Method[tuple[str, Asgi], Asgi] = Method("http", tuple[str, Asgi], Asgi)
HTTP_BODY: Method[tuple[str, Asgi], None] = Method("http_body", tuple[str, Asgi], None)
HTTP_READ: Method[str, None] = Method("http_read", str, None)  # answers an empty message of the reply
# Holds one of a tenant's slots, given its name and cap, for as long as it is open.
HOLD_SLOT: Method[tuple[str, int], bool] = Method("hold_slot", tuple[str, int], bool)

# Of every replica.
METRICS: Method[None, list[bytes]] = Method("metrics", None, list[bytes])  # one exposition for each process
