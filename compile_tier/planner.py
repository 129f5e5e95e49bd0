"""Decides how a grammar is to run, by trying the engines on it in killable workers."""

import math
import time
from collections import deque

from msgspec import Struct

from admission.errors import Reason, Refusal
from compile_tier.plan import Path, Plan, Program, Sealed
from compile_tier.spec import Caller, Spec
from compile_tier.vocabulary import Vocabulary
from compile_tier.workers.pool import Job, Lane, Pool, TooCostly

LANES = (
    Lane(cpu_s=0.04, workers=2, niceness=0, queue=1024, max_size=32_000),
    Lane(cpu_s=0.2, workers=2, niceness=10, queue=512),
    Lane(cpu_s=1.0, workers=1, niceness=19, queue=64),
    Lane(cpu_s=math.inf, workers=1, niceness=19, queue=16),
)
_RECENT_S = 1.0
_UPGRADE_S = 1.0  # what XGrammar may spend on a grammar that llguidance already serves


class Order(Struct, frozen=True):
    """What to plan, and for whom."""

    spec: Spec
    caller: Caller
    settle: bool = False  # a draft will not do
    background: bool = False  # no request waits for it
    draft: Sealed | None = None
    banned: frozenset[str] = frozenset()  # engines that overran on this grammar


class Examination(Struct, frozen=True):
    spec: Spec
    caller: Caller
    program: Program
    texts: list[str]
    finishing: bool = False  # a reply that has been generated is not refused for its tenant's share


class Planner:
    def __init__(self, lanes: tuple[Lane, ...] = LANES) -> None:
        self.pool = Pool("compile", "compile_tier.grammars.workbench", lanes)
        self.vocabularies: set[str] = set()
        self._planned: deque[float] = deque(maxlen=1024)  # when

    async def learn(self, vocabulary: Vocabulary) -> None:
        if (digest := vocabulary.digest()) not in self.vocabularies:
            await self.pool.preload("learn", vocabulary)
            self.vocabularies.add(digest)

    async def plan(self, order: Order) -> Sealed:
        plan = await self._plan(order)
        self._planned.append(time.monotonic())
        return Sealed.of(plan)

    async def examine(self, asked: Examination) -> list[bool]:
        if not asked.finishing:
            self.pool.shares.admit(asked.caller, self.pool.open_jobs)
        spec = asked.spec
        args = (spec.vocabulary, asked.program, asked.texts)
        job = Job("examine", args, asked.caller, spec.budget.compile_seconds, spec.budget.compile_memory_bytes, 1)
        try:
            allowed: list[bool] = await self.pool.run(job)
        except TooCostly as killed:
            raise Refusal(Reason.CHECK_TOO_COSTLY, f"The text cannot be checked: {killed}.") from None
        return allowed

    def load(self) -> int:
        """Queued work, for the autoscaler. A tenant's costly jobs count as one, however many they are.

        Other jobs count only as far as jobs are finishing, since a burst of costly ones is not yet known as such.
        """
        shares, open_jobs, since = self.pool.shares, self.pool.open_jobs, time.monotonic() - _RECENT_S
        queued = sum(1 if shares.sends_costly_jobs(tenant) else jobs for tenant, jobs in open_jobs.items())
        return min(queued, len(open_jobs) + sum(moment > since for moment in self._planned))

    async def _plan(self, order: Order) -> Plan:
        self.pool.shares.admit(order.caller, self.pool.open_jobs)
        key = order.spec.key()
        draft = order.draft.open(key) if order.draft else None
        quick = draft.programs[0] if draft else await self._llguidance(order)
        if isinstance(quick, Program) and not order.settle:
            return Plan(key, (quick,), settled=False)
        try:
            results = (await self._xgrammar(order, only_engine=isinstance(quick, Refusal)), quick)
        except Refusal as refusal:
            if refusal.reason is Reason.OVERLOADED and isinstance(quick, Program):
                return Plan(key, (quick,), settled=False)  # better than a 503, and settled later
            raise
        if programs := tuple(each for each in results if isinstance(each, Program)):
            return Plan(key, programs, settled=True)
        raise _combined(*(each for each in results if isinstance(each, Refusal)))

    async def _llguidance(self, order: Order) -> Program | Refusal:
        return await self._build(order, Path.LLGUIDANCE, (order.spec,), order.spec.budget.compile_seconds, lane=0)

    async def _xgrammar(self, order: Order, only_engine: bool) -> Program | Refusal:
        cpu_s = min(order.spec.budget.compile_seconds, math.inf if only_engine else _UPGRADE_S)
        return await self._build(order, Path.ARTIFACT, (order.spec, only_engine), cpu_s, 2 if order.background else 1)

    async def _build(
        self, order: Order, path: Path, args: tuple[object, ...], cpu_s: float, lane: int
    ) -> Program | Refusal:
        if path.engine == order.spec.disabled_engine:
            return Refusal(Reason.GRAMMAR_INVALID, "turned off on this server")
        if path.engine in order.banned:
            return Refusal(Reason.GRAMMAR_TOO_COSTLY, "its masks went past their budget during decoding")
        memory_bytes, size = order.spec.budget.compile_memory_bytes, len(order.spec.source)
        job = Job(f"build_{path.engine}", args, order.caller, cpu_s, memory_bytes, lane, size)
        try:
            result: Program | Refusal = await self.pool.run(job)
        except TooCostly as killed:
            if path is Path.LLGUIDANCE:  # the quick engine; trying the other would double the deadline
                raise Refusal(Reason.GRAMMAR_TOO_COSTLY, f"The grammar is too costly: {killed}. {_ADVICE}") from None
            return Refusal(Reason.GRAMMAR_TOO_COSTLY, str(killed))
        except RecursionError:
            raise Refusal(Reason.GRAMMAR_TOO_COSTLY, f"The grammar is nested too deeply. {_ADVICE}") from None
        return result


_ADVICE = "Simplify its repeats, patterns or alternatives."


def _combined(xgrammar: Refusal, llguidance: Refusal) -> Refusal:
    causes = f"XGrammar: {xgrammar.message}. llguidance: {llguidance.message}."
    if Reason.GRAMMAR_TOO_COSTLY in (xgrammar.reason, llguidance.reason):
        return Refusal(Reason.GRAMMAR_TOO_COSTLY, f"The grammar is too costly. {causes} {_ADVICE}")
    return Refusal(Reason.GRAMMAR_INVALID, f"The grammar is not valid. {causes}")
