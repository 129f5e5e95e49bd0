"""The finish check: a reply that ends normally is held to what its caller asked for."""

import math
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from admission.errors import Reason, Refusal
from admission.request import Constraint
from compile_tier import metrics
from compile_tier.schemas.validator import Violation
from compile_tier.spec import Budget, Caller, Kind, Spec
from compile_tier.workers.pool import Job, Lane, Pool, TooCostly

_LANES = (
    Lane(cpu_s=0.03, workers=2, niceness=0, queue=8192, max_size=16_000),
    Lane(cpu_s=0.25, workers=1, niceness=5, queue=1024, max_size=128_000),
    Lane(cpu_s=math.inf, workers=1, niceness=10, queue=256),
)


class Reply(NamedTuple):
    """One finished choice, as vLLM's parsers read it."""

    content: str
    calls: Sequence[tuple[str, str]] = ()  # name and arguments
    whole: bool = True  # the masks took it to the grammar's end: no stop string or early end token cut it
    exact: bool = False  # and they left no keyword to this check


class Demand(NamedTuple):
    constraint: Constraint
    content: Spec | None  # the caller's own grammar, before vLLM merged it with any tools
    caller: Caller
    budget: Budget
    merged: Spec | None = None  # the grammar that vLLM made from the tools

    @property
    def binds_tools(self) -> bool:
        return self.constraint.forced or any(tool.parameters is not None for tool in self.constraint.tools)


class FinishCheck:
    """Runs beside the replica, so that known grammars need no other tier, except to judge a text that was cut."""

    def __init__(self, allows: Callable[[Spec, Caller, str], Awaitable[bool]]) -> None:
        self._allows = allows
        self._pool = Pool("check", "compile_tier.checks", _LANES)

    async def require(self, demand: Demand, reply: Reply) -> None:
        """Raises a Refusal that names the field, unless the reply is valid."""
        try:
            if demand.binds_tools and (reply.calls or demand.constraint.forced):
                await self._require_calls(demand, reply)
            elif demand.content and not (reply.calls and demand.constraint.tools):
                await self._require_content(demand, demand.content, reply)
            elif demand.binds_tools and demand.merged and not reply.whole:
                await self._require_no_half_call(demand, demand.merged, reply)
        except Refusal as refusal:
            metrics.FINISH_CHECKS.labels(refusal.reason.value).inc()
            raise
        metrics.FINISH_CHECKS.labels("valid").inc()

    def close(self) -> None:
        self._pool.close()

    async def _require_calls(self, demand: Demand, reply: Reply) -> None:
        if not reply.calls:
            raise Refusal(Reason.CONSTRAINT_VIOLATED, "The reply ended without a whole tool call.", "tool_choice")
        tools = {tool.name: tool for tool in demand.constraint.tools}
        for name, arguments in reply.calls:
            if (tool := tools.get(name)) is None:
                message = f"The reply called {name[:80]!r}, which is not a tool that it may call."
                raise Refusal(Reason.CONSTRAINT_VIOLATED, message, "tools")
            if tool.parameters is not None:
                await self._run(demand, "check_json", tool.parameters, arguments, tool.param)

    async def _require_no_half_call(self, demand: Demand, spec: Spec, reply: Reply) -> None:
        """A parser finds no call in a text that was cut inside one, though a stream has sent its beginning."""
        if not await self._allows(spec, demand.caller, reply.content):
            raise Refusal(Reason.CONSTRAINT_VIOLATED, "The reply stopped inside a tool call.", "tools")

    async def _require_content(self, demand: Demand, spec: Spec, reply: Reply) -> None:
        param = demand.constraint.param
        if spec.kind is Kind.JSON:
            await self._run(demand, "check_json", spec.source, reply.content, param)
            return
        if not reply.whole and not await self._allows(spec, demand.caller, reply.content):
            raise Refusal(Reason.CONSTRAINT_VIOLATED, "The reply stopped before its grammar's end.", param)
        if spec.kind is Kind.TAG and not reply.exact:
            await self._run(demand, "check_tag", spec.source, reply.content, param)

    async def _run(self, demand: Demand, function: str, source: str | bytes, text: str, param: str | None) -> None:
        budget = demand.budget
        limits = budget.check_seconds, budget.compile_memory_bytes
        job = Job(function, (source, text), demand.caller, *limits, size=len(source))
        try:
            violation: Violation | None = await self._pool.run(job)
        except TooCostly as killed:
            message = f"The reply cannot be checked against its schema: {killed}. Simplify the schema."
            raise Refusal(Reason.CHECK_TOO_COSTLY, message, param) from None
        if violation:
            where = f"`{violation.keyword}` at {violation.pointer or 'the root'}"
            raise Refusal(Reason.CONSTRAINT_VIOLATED, f"The reply breaks {where}: {violation.message}", param)
