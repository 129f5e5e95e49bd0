import pytest

from admission.errors import Refusal
from deployments.engine.traffic import Traffic


def test_a_full_replica_refuses_the_tenant_that_filled_it_but_not_a_newcomer():
    traffic = Traffic(max_sequences=8, chunks_per_second=100)
    with traffic.decoding("hog", 8):
        with pytest.raises(Refusal), traffic.decoding("hog", 1):
            pass
        with traffic.decoding("newcomer", 4):
            assert traffic.by_tenant.total() == 12
    assert not traffic.by_tenant


def test_tokens_are_sent_together_only_past_the_chunk_rate():
    now = 0.0
    traffic = Traffic(max_sequences=8, chunks_per_second=100, clock=lambda: now)
    intervals = []
    for tokens in (100, 250, 10_000, 0):
        traffic.streamed_tokens, now = tokens, now + 1
        intervals.append(traffic.stream_interval())
    assert intervals == [1, 3, 8, 1]
