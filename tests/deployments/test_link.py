import asyncio
from unittest import mock

import pytest
from msgspec.structs import replace

from admission.errors import Reason, Refusal
from compile_tier.tasks import Background
from deployments.calls import Advert
from deployments.link import client as client_module
from deployments.link import peers as peers_module
from deployments.link import server as server_module
from deployments.link.client import Client, LinkLost
from deployments.link.peers import Peers
from deployments.link.server import Server
from deployments.link.wire import Method

ECHO, COUNT = Method("echo", bytes, bytes), Method("count", int, int)


class Pair:
    def __init__(self):
        self.server, self.echoed, self.cancelled = Server(advert="here"), [], asyncio.Event()
        self.server.answer(ECHO, self.echo)
        self.server.stream(COUNT, self.count)

    async def echo(self, data):
        self.echoed.append(data)
        if data == b"refuse":
            raise Refusal(Reason.OVER_SHARE, "slow down", "field", 7)
        if data == b"fail":
            raise KeyError("a secret")
        return data

    async def count(self, limit, emit):
        for number in range(limit):
            emit(number)
        try:
            await asyncio.Future()
        finally:
            self.cancelled.set()

    async def connect(self, **changes):
        client = Client(lambda _: None, lambda: None)
        await client.connect(replace(self.address, **changes))
        return client


@pytest.fixture
async def pair():
    made = Pair()
    made.address = await made.server.listen("127.0.0.1")
    made.client = await made.connect()
    yield made
    made.server.close()


async def test_concurrent_calls_of_any_size_get_their_own_replies(pair):
    bodies = [b"", b"a", b"b" * (20 << 20), b"c"]
    assert await asyncio.gather(*(pair.client.call(ECHO, body) for body in bodies)) == bodies


async def test_items_that_are_ready_together_arrive_together_and_leaving_cancels(pair):
    with pair.client.open(COUNT, 100) as call:
        assert await call.ready() == list(range(100))
    await pair.cancelled.wait()


async def test_a_refusal_crosses_whole_and_a_fault_crosses_without_its_text(pair):
    with pytest.raises(Refusal) as raised:
        await pair.client.call(ECHO, b"refuse")
    assert (raised.value.reason, raised.value.param, raised.value.retry_after_s) == (Reason.OVER_SHARE, "field", 7)
    with pytest.raises(Refusal) as raised:
        await pair.client.call(ECHO, b"fail")
    assert raised.value.reason is Reason.INTERNAL
    assert "secret" not in raised.value.message


async def test_a_lost_connection_ends_both_sides_of_each_call(pair):
    with pair.client.open(COUNT, 1) as call:
        await call.ready()
        pair.server.close()
        with pytest.raises(LinkLost):
            await call.ready()
    await pair.cancelled.wait()


async def test_a_caller_without_the_secret_is_turned_away(pair):
    stranger = await pair.connect(secret="0" * 32)
    with pytest.raises(LinkLost):
        await stranger.call(ECHO, b"hi")
    assert not pair.echoed


async def test_a_reply_that_is_not_read_is_dropped(pair, monkeypatch):
    monkeypatch.setattr(client_module, "_MAX_UNREAD_BYTES", 10)
    with pair.client.open(COUNT, 100) as call:
        await pair.cancelled.wait()
        assert len(await call.ready()) == 11
        with pytest.raises(Refusal, match="not being read"):
            await call.ready()


async def test_a_frozen_replica_is_passed_over_until_it_speaks_again_or_is_the_only_one(monkeypatch):
    for module in (server_module, peers_module):
        monkeypatch.setattr(module, "PULSE_S", 0.01)
    servers = {name: Server(Advert(name, 0)) for name in "ab"}
    addresses = {name: await server.listen("127.0.0.1") for name, server in servers.items()}
    directory = mock.AsyncMock()
    directory.replicas.return_value, directory.address.side_effect = list(servers), lambda _, name: addresses[name]
    peers = Peers(directory, "role", tasks := Background())

    async def live_become(*names):
        async with asyncio.timeout(5):
            while {peer.name for peer in peers.live} != set(names):
                await asyncio.sleep(0.005)

    await live_become("a", "b")
    servers["a"]._next_pulse.cancel()
    await live_become("b")
    servers["a"]._pulse()
    await live_become("a", "b")
    servers["a"]._next_pulse.cancel()
    await live_become("b")
    servers["b"].close()
    await live_become("a")
    tasks.cancel()
    servers["a"].close()
