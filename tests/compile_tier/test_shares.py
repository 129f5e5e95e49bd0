import pytest

from admission.errors import Reason, Refusal
from compile_tier.spec import Caller
from compile_tier.workers.shares import Shares
from tests.compile_tier.tiny import ALICE, BOB


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def shares(clock):
    return Shares(clock)


def refusal_of(shares, caller, busy=()):
    try:
        shares.admit(caller, busy)
    except Refusal as refusal:
        return refusal
    return None


def test_a_tenant_is_never_refused_while_nobody_competes_with_it(shares):
    shares.admit(BOB, busy=[])
    shares.charge(ALICE, 1000)
    assert refusal_of(shares, ALICE, busy=["alice"]) is None


def test_a_tenant_past_its_share_waits_as_long_as_it_is_told_to(shares, clock):
    shares.charge(ALICE, 10)
    assert refusal_of(shares, BOB, busy=["alice"]) is None
    refusal = refusal_of(shares, ALICE)
    assert (refusal.reason, refusal.retry_after_s) == (Reason.OVER_SHARE, 7)
    clock.now = 6
    assert refusal_of(shares, ALICE, busy=["bob"])
    clock.now = 7
    assert refusal_of(shares, ALICE, busy=["bob"]) is None


def test_a_greater_weight_is_a_greater_share(shares):
    heavy = Caller("heavy", weight=4)
    for caller in (heavy, BOB):
        shares.charge(caller, 7)
    assert refusal_of(shares, heavy, busy=["bob"]) is None
    assert refusal_of(shares, BOB, busy=["heavy"])


def test_callers_on_one_key_are_ranked_by_their_connections(shares):
    first, second = Caller("alice", connection="1"), Caller("alice", connection="2")
    shares.charge(first, 2)
    assert shares.rank(second) < shares.rank(first)
    assert (shares.is_heavy(first), shares.is_heavy(second)) == (True, False)


def test_a_suspension_ends(shares, clock):
    shares.suspend("alice", 5)
    assert refusal_of(shares, ALICE).retry_after_s == 5
    clock.now = 5
    assert refusal_of(shares, ALICE) is None
