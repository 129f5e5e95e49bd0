import asyncio

import pytest
from msgspec.structs import replace

from admission.errors import Reason, Refusal
from admission.request import Whitespace
from compile_tier.planner import Order
from compile_tier.shard import Shard, Verdict
from compile_tier.spec import Kind
from tests.compile_tier.tiny import ALICE, BOB, BUDGET, sealed, spec

ORDER = Order(spec("a"), ALICE)


class Compiler:
    def __init__(self):
        self.orders, self.cancelled, self.refusals = [], 0, {}
        self.go = asyncio.Event()
        self.go.set()
        self.now = 0.0
        self.shard = Shard(50_000, self.plan, lambda: self.now)

    async def plan(self, order):
        self.orders.append(order)
        try:
            await self.go.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        if reason := self.refusals.get(order.caller):
            raise Refusal(reason, "no" * 100)
        return sealed(order.spec.key(), order.settle)

    async def start(self, *orders):
        self.go.clear()
        tasks = [asyncio.create_task(self.shard.resolve(order)) for order in orders]
        await asyncio.sleep(0.01)
        return tasks


@pytest.fixture
def compiler():
    return Compiler()


def test_the_key_covers_everything_that_changes_a_mask():
    base = spec('{"properties": {"a": {}, "b": {}}}', Kind.JSON)
    changes = {
        "source": '{"properties": {"b": {}, "a": {}}}',
        "kind": Kind.TAG,
        "vocabulary": "other",
        "whitespace": Whitespace.COMPACT,
        "closed": False,
        "budget": replace(BUDGET, compile_seconds=1.0),
    }
    assert len({base.key(), *(replace(base, **{name: value}).key() for name, value in changes.items())}) == 7


async def test_concurrent_orders_compile_once_even_if_the_first_caller_leaves(compiler):
    first, *others = await compiler.start(ORDER, ORDER, replace(ORDER, caller=BOB))
    first.cancel()
    await asyncio.sleep(0)
    compiler.go.set()
    assert len(set(await asyncio.gather(*others))) == 1
    await compiler.shard.resolve(ORDER)
    assert (len(compiler.orders), compiler.cancelled) == (1, 0)


async def test_a_compile_is_dropped_when_its_last_waiter_leaves(compiler):
    for task in await compiler.start(ORDER, ORDER):
        task.cancel()
    await asyncio.sleep(0.01)
    assert compiler.cancelled == 1


async def test_settling_builds_on_the_draft_and_replaces_it(compiler):
    draft = await compiler.shard.resolve(ORDER)
    settled = await compiler.shard.resolve(replace(ORDER, settle=True))
    assert compiler.orders[1].draft == draft
    assert await compiler.shard.resolve(ORDER) == settled != draft


@pytest.mark.parametrize(
    ("reason", "compiles"), [(Reason.GRAMMAR_INVALID, 1), (Reason.GRAMMAR_TOO_COSTLY, 1), (Reason.OVERLOADED, 2)]
)
async def test_only_a_grammars_own_fault_is_remembered_and_not_for_ever(compiler, reason, compiles):
    compiler.refusals[ALICE] = reason
    for _ in range(2):
        with pytest.raises(Refusal):
            await compiler.shard.resolve(ORDER)
    assert len(compiler.orders) == compiles
    compiler.refusals, compiler.now = {}, 601
    assert await compiler.shard.resolve(ORDER)


async def test_refusals_count_towards_the_cap(compiler):
    compiler.refusals[ALICE] = Reason.GRAMMAR_INVALID
    for index in range(500):
        with pytest.raises(Refusal):
            await compiler.shard.resolve(Order(spec(str(index)), ALICE))
    assert 45_000 < compiler.shard.cache.size <= 50_000


async def test_another_tenants_429_is_not_passed_on(compiler):
    compiler.refusals[ALICE] = Reason.OVER_SHARE
    alice, bob = await compiler.start(ORDER, replace(ORDER, caller=BOB))
    compiler.go.set()
    assert await bob
    with pytest.raises(Refusal):
        await alice


async def test_a_verdict_bans_its_engine_even_from_a_compile_that_is_under_way(compiler):
    (under_way,) = await compiler.start(ORDER)
    compiler.shard.condemn(Verdict(ORDER.spec.key(), "xgrammar", "alice"))
    compiler.go.set()
    await under_way
    await compiler.shard.resolve(ORDER)
    assert [order.banned for order in compiler.orders] == [set(), {"xgrammar"}]


@pytest.mark.parametrize("spoil", [lambda good: replace(good, blob=good.blob[:-1]), lambda _: sealed("other", True)])
async def test_a_corrupt_or_mismatched_plan_is_compiled_again(compiler, spoil):
    good, key = await compiler.shard.resolve(ORDER), ORDER.spec.key()
    compiler.shard.cache.put(key, replace(compiler.shard.cache.peek(key), sealed=spoil(good)), 0, "alice")
    assert await compiler.shard.resolve(ORDER) == good
    assert [order.draft for order in compiler.orders] == [None, None]
