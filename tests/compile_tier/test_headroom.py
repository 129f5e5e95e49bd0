import pytest

from admission.errors import Refusal
from compile_tier.headroom import Headroom


def test_only_a_flood_waits_and_only_while_the_machine_is_busy():
    now, busy_s, busy = 0.0, 0.0, 0.1
    headroom = Headroom(lambda: now, lambda: busy_s)

    def waits(tenant, count):
        nonlocal now, busy_s
        now, busy_s = now + 0.5, busy_s + busy / 2
        return [headroom.reserve(tenant) for _ in range(count)]

    assert not any(waits("flood", 500))
    busy = 0.9
    assert not any(wait for _ in range(10) for wait in waits("light", 2))
    assert waits("flood", 32)[-1] > 2
    assert not any(waits("light", 2))
    with pytest.raises(Refusal, match="more new grammars"):
        waits("flood", 500)
    now, busy = now + 60, 0.1
    assert max(waits("flood", 500)) < 0.001
