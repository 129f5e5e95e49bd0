"""A replica's grammars: from vLLM's parameters to a handle, and from a finished text to a verdict."""

import json
import logging
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from admission.errors import Refusal
from compile_tier.finish import Demand, FinishCheck, Reply
from compile_tier.handle import Handle, read_program
from compile_tier.headroom import Headroom
from compile_tier.plan import Program, Sealed
from compile_tier.planner import Examination, Order
from compile_tier.shard import Verdict
from compile_tier.spec import Caller, Kind, Spec, grammar_kind
from compile_tier.store import Store
from deployments.engine.exchange import Exchange
from deployments.engine.seam import from_engine_message
from deployments.engine.traffic import Traffic
from deployments.engine.transcript import Finished
from deployments.tier_client import TierClient

_SUSPENSION = 100  # times the stall: so one tenant's overruns take at most 1% of the others' time
_DISABLED = {"xgrammar": "llguidance", "guidance": "xgrammar"}  # by vLLM's backend

logger = logging.getLogger(__name__)


class Asked(NamedTuple):
    spec: Spec | None  # what the masks enforce
    param: str | None  # the field to blame for it
    demand: Demand  # what the finish check enforces


class Grammars:
    def __init__(
        self, engine: Any, tier: TierClient, traffic: Traffic, folder: Path, store_bytes: int, auto_tools: bool
    ) -> None:
        self._traffic, self._headroom = traffic, Headroom()
        self.finish = FinishCheck(self._allows)
        self.store = Store(folder, store_bytes, self._resolve, self.preload)
        self._engine, self._tier, self._folder, self._auto_tools = engine, tier, folder, auto_tools
        self._config = engine.vllm_config.structured_outputs_config

    def asked(self, exchange: Exchange, params: Any) -> Asked:
        """`params` are the structured outputs that vLLM's preprocessing ended with."""
        forward, constraint = exchange.forward, exchange.forward.admitted.constraint
        own = exchange.asked if exchange.parser else params
        spec = self._spec(exchange, params, from_tools=params != own)
        content = spec if params == own else self._spec(exchange, own, from_tools=False)
        merged = spec if params != own else None
        demand = Demand(constraint, content if constraint.param else None, forward.caller, forward.budget, merged)
        tools = constraint.tools[0].param if len(constraint.tools) == 1 else "tools"
        return Asked(spec, constraint.param or tools, demand)

    def hold(self, spec: Spec, caller: Caller, settle: bool) -> AbstractAsyncContextManager[Handle]:
        # llguidance reads EBNF through a conversion that can lose some of its language, so it is only the fallback.
        return self.store.hold(spec.key(), Order(spec, caller, settle or spec.kind is Kind.EBNF))

    def program(self, handle: Handle) -> Program:
        return read_program(self._folder, handle.file)

    async def preload(self, handle: Handle) -> None:
        failure = await self._engine.engine_core.call_utility_async("grammargate_preload", encode_handle(handle))
        if refusal := failure and from_engine_message(failure):
            raise refusal

    async def examine(self, spec: Spec, handle: Handle, texts: list[str], finishing: bool = False) -> list[bool]:
        return await self._tier.examine(Examination(spec, handle.caller, self.program(handle), texts, finishing))

    def reply(self, exchange: Exchange, finished: Finished, exact: bool) -> Reply:
        text, token_ids, whole = finished
        if exchange.parser is None:
            return Reply(text, (), whole, exact)
        _, content, calls = exchange.parser.parse(
            text, exchange.request, enable_auto_tools=self._auto_tools, model_output_token_ids=token_ids
        )
        if self._config.enable_in_reasoning:
            content = text
        named = [(call.name, call.arguments) for call in calls or ()]
        return Reply(content or "", named, whole and bool(content), exact)

    async def condemn(self, spec: Spec, handle: Handle) -> None:
        key, tenant = spec.key(), handle.caller.tenant
        logger.warning("grammar %s of tenant %s overran on %s", key[:16], tenant, handle.path.engine)
        suspend_s = _SUSPENSION * handle.mask_seconds if self._traffic.has_others(tenant) else 0.0
        await self._tier.condemn(Verdict(key, handle.path.engine, tenant), suspend_s)
        self.store.invalidate(key)

    def close(self) -> None:
        self.store.close()
        self.finish.close()

    async def _resolve(self, order: Order) -> Sealed:
        if not order.background and self._traffic.has_others(order.caller.tenant):
            await self._headroom.wait(order.caller.tenant)
        return await self._tier.resolve(order)

    async def _allows(self, spec: Spec, caller: Caller, text: str) -> bool:
        async with self.hold(spec, caller, settle=False) as handle:
            return (await self.examine(spec, handle, [text], finishing=True))[0]

    def _spec(self, exchange: Exchange, params: Any, from_tools: bool) -> Spec | None:
        if params is None:
            return None
        if params.json is not None:
            kind, source = Kind.JSON, params.json if isinstance(params.json, str) else json.dumps(params.json)
        elif params.json_object:
            kind, source = Kind.JSON, '{"type": "object"}'
        elif params.regex is not None:
            kind, source = Kind.REGEX, params.regex
        elif params.choice is not None:
            kind, source = Kind.CHOICE, json.dumps(params.choice)
        elif params.grammar is not None:
            kind, source = grammar_kind(params.grammar), params.grammar
        else:
            kind, source = Kind.TAG, params.structural_tag
        forward, constraint = exchange.forward, exchange.forward.admitted.constraint
        options = constraint.whitespace, constraint.closed, from_tools, _DISABLED.get(self._config.backend)
        return Spec(kind, source, self._tier.digest, forward.budget, *options)


def encode_handle(handle: Handle) -> str:
    return msgspec.json.encode(handle).decode()


def naming(refusal: Refusal, param: str | None) -> Refusal:
    """A copy that blames `param`, if the fault is the caller's. One refusal may be shared by many requests."""
    blamed = refusal.param or (param if refusal.reason.status in (400, 422) else None)
    return Refusal(refusal.reason, refusal.message, blamed, refusal.retry_after_s)
