"""The way in that every protocol shares: the key, the rules, and the choice of a model replica."""

import ipaddress
import math
from collections.abc import AsyncGenerator, Mapping
from functools import lru_cache
from typing import Any

from admission.admit import admit
from admission.errors import Reason, Refusal
from admission.limits import GIB, KIB
from admission.policy import Policy
from admission.request import Admitted, Route
from admission.tenants import Tenant, Tenants
from compile_tier.spec import Budget, Caller
from compile_tier.workers.pool import Job, Lane, Pool, TooCostly
from deployments import calls
from deployments.ingress.slots import Slots
from deployments.link.client import LinkLost
from deployments.link.member import Member
from deployments.link.peers import least_busy_with

_INLINE_BYTES = 64 * KIB  # parsing holds the GIL, so a larger body is admitted in a worker process
_LANES = (
    Lane(cpu_s=0.05, workers=1, niceness=0, queue=1024),
    Lane(math.inf, workers=1, niceness=10, queue=64),
)
_ADMIT_S, _ADMIT_BYTES = 10.0, 2 * GIB


class Gate:
    def __init__(self, member: Member, deployments: list[str]) -> None:
        self.served: dict[str, calls.Served] = {}  # by deployment; kept while a model's replicas are replaced
        self.models = member.peers(calls.MODEL, self._note_models)
        self.ingresses = member.peers(calls.INGRESS)
        self.slots = Slots(member.name, self.ingresses)
        self._member, self._deployments = member, deployments
        self._pool = Pool("admission", "admission.admit", _LANES)
        member.server.stream(calls.HOLD_SLOT, self.slots.lend)

    def configure(self, policy: Policy) -> None:
        self.tenants, self._policy = Tenants(policy), policy

    def authenticate(self, headers: Mapping[str, str], local_host: str | None) -> Tenant:
        """`local_host` is the address that the caller reached, or None for a Unix socket."""
        if not (self.tenants.keyed or self._policy.auth_disabled or is_loopback(local_host)):
            message = "With no keys, only loopback is served. Configure a key, or set `auth_disabled`."
            raise Refusal(Reason.FORBIDDEN, message)
        return self.tenants.authenticate(headers)

    async def admit(
        self, route: Route, body: bytes, headers: Mapping[str, str], tenant: Tenant, caller: Caller
    ) -> Admitted:
        models = {name: served.facts for name, served in self.served.items()}
        starting = Refusal(Reason.UNAVAILABLE, "The model is still starting. Retry shortly.", retry_after_s=5)
        if not models:
            raise starting
        args: tuple[Any, ...] = (route, body, headers, tenant.limits, self._policy.allow, models)
        try:
            if len(body) <= _INLINE_BYTES:
                return admit(*args)
            admitted: Admitted = await self._pool.run(Job("admit", args, caller, _ADMIT_S, _ADMIT_BYTES))
        except TooCostly as killed:
            raise Refusal(Reason.LIMIT_EXCEEDED, f"The body is too costly to check: {killed}.") from None
        except Refusal as refusal:
            unseen = refusal.reason is Reason.MODEL_NOT_FOUND and len(models) < len(self._deployments)
            raise starting if unseen else refusal from None
        return admitted

    async def relay(
        self, admitted: Admitted, request_id: str, tenant: Tenant, caller: Caller
    ) -> AsyncGenerator[list[calls.Head | bytes]]:
        """The reply, in the groups in which it arrives. If a replica is lost before it answers, another is asked."""
        limits = tenant.limits
        forward = calls.Forward(admitted, request_id, caller, Budget.of(limits), limits.max_logprobs_at_once)
        choose = least_busy_with(lambda advert: advert.deployment == admitted.model)
        may_retry = True
        while True:
            peer = await self.models.choose(choose)
            try:
                with peer.link.open(calls.FORWARD, forward) as call:
                    while items := await call.ready():
                        may_retry = False
                        yield items
                return
            except LinkLost:
                if not may_retry:
                    raise
                may_retry = False

    def close(self) -> None:
        self._pool.close()

    def _note_models(self) -> None:
        known = self.served | {peer.advert.deployment: peer.advert.served for peer in self.models.live}
        self.served = {name: served for name in self._deployments if (served := known.get(name))}
        self._member.advertise(serving=bool(self.served))


@lru_cache
def is_loopback(host: str | None) -> bool:
    if host is None or host == "localhost":
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
