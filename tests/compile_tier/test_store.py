import asyncio
from contextlib import AsyncExitStack

import pytest

from admission.errors import Reason, Refusal
from compile_tier.handle import read_program
from compile_tier.plan import Path
from compile_tier.planner import Order
from compile_tier.store import Store
from tests.compile_tier.tiny import ALICE, BOB, sealed, spec


class Replica:
    def __init__(self, folder):
        self.folder, self.orders, self.preloaded = folder, [], []
        self.down = False
        self.store = Store(folder, 40_000, self.resolve, self.preload)

    async def resolve(self, order):
        self.orders.append(order)
        if self.down:
            raise Refusal(Reason.UNAVAILABLE, "down")
        return sealed(order.spec.key(), order.settle)

    async def preload(self, handle):
        self.preloaded.append(handle.path)

    def hold(self, source, settle=False, caller=ALICE):
        return self.store.hold(spec(source).key(), Order(spec(source), caller, settle))

    async def use(self, source, settle=False):
        async with self.hold(source, settle) as handle:
            await asyncio.sleep(0.001)
            return handle.path


@pytest.fixture
def replica(tmp_path):
    return Replica(tmp_path)


async def test_a_grammar_moves_to_its_artifact_once_the_engine_has_it_and_then_needs_no_hop(replica):
    assert [await replica.use("a") for _ in range(4)] == [Path.LLGUIDANCE] * 2 + [Path.ARTIFACT] * 2
    assert [(order.settle, order.background) for order in replica.orders] == [(False, False), (True, True)]
    assert replica.preloaded == [Path.ARTIFACT]


async def test_a_repeatable_request_waits_for_the_settled_plan(replica):
    assert await replica.use("a", settle=True) is Path.ARTIFACT


@pytest.mark.parametrize("settle", [False, True])
async def test_a_held_draft_is_served_with_the_tier_down(replica, settle):
    await replica.use("a")
    replica.down = True
    assert [await replica.use("a", settle) for _ in range(3)] == [Path.LLGUIDANCE] * 3


async def test_a_flood_deletes_files_but_never_one_in_use(replica):
    async with replica.hold("pinned") as handle:
        for index in range(50):
            await replica.use(str(index))
        assert read_program(replica.folder, handle.file).path is Path.LLGUIDANCE
        assert len(list(replica.folder.iterdir())) == 40_000 // (4096 + 1024)


async def test_one_tenant_cannot_pin_the_whole_store_and_a_full_one_recovers(replica):
    async with AsyncExitStack() as stack:
        for index in range(6):
            await stack.enter_async_context(replica.hold(str(index)))
        with pytest.raises(Refusal, match="Your open requests"):
            await replica.use("too many")
        await stack.enter_async_context(replica.hold("another's", caller=BOB))
        with pytest.raises(Refusal, match="full"):
            await replica.use("one more")
        assert len(list(replica.folder.iterdir())) == 7
    assert await replica.use("one more")


async def test_a_corrupt_file_is_never_read_and_is_written_again(replica):
    async with replica.hold("a") as handle:
        (replica.folder / handle.file).write_bytes(b"junk")
        with pytest.raises(Refusal, match="corrupt"):
            read_program(replica.folder, handle.file)
    replica.store.invalidate(spec("a").key())
    async with replica.hold("a") as handle:
        assert read_program(replica.folder, handle.file)
