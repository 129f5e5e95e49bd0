import pytest

from admission.errors import Refusal
from deployments.engine.traffic import Traffic


def test_a_full_replica_refuses_the_tenant_that_filled_it_but_not_a_newcomer():
    traffic = Traffic(max_sequences=8, max_chunk_tokens=8)
    with traffic.decoding("hog", 8):
        with pytest.raises(Refusal), traffic.decoding("hog", 1):
            pass
        with traffic.decoding("newcomer", 4):
            assert traffic.by_tenant.total() == 12
    assert not traffic.by_tenant


def test_tokens_are_sent_together_only_while_the_loop_is_busy_and_to_a_tenant_with_many_streams():
    now = cpu_s = 0.0
    traffic = Traffic(max_sequences=512, max_chunk_tokens=8, clock=lambda: now, cpu_clock=lambda: cpu_s)
    intervals = []
    with traffic.decoding("busy", 256), traffic.decoding("light", 4):
        for used in (0.1, 0.9, 0.9, 0.9, 0.9, 0.3, 0.1, 0.1):
            now, cpu_s = now + 1, cpu_s + used
            intervals.append(traffic.stream_interval("busy"))
            assert traffic.stream_interval("light") == 1
    assert intervals == [1, 2, 4, 8, 8, 8, 4, 1]
