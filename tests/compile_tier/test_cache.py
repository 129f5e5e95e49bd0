from hypothesis import given, settings
from hypothesis import strategies as st

from compile_tier.cache import ENTRY_BYTES, FairCache

KEYS = st.sampled_from("abcdefgh")
STEPS = st.one_of(
    st.tuples(st.just("put"), KEYS, st.integers(0, 6000), st.sampled_from("xyz")),
    st.tuples(st.sampled_from(["get", "pin", "unpin"]), KEYS),
    st.tuples(st.just("resize"), st.integers(0, 12000)),
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(STEPS, max_size=60))
def test_no_order_of_calls_breaks_the_accounts_or_evicts_a_pin(steps):
    cache, pins = FairCache("test", 10_000), []
    for name, key, *rest in steps:
        if name == "put":
            before = cache.size
            if cache.put(key, key, *rest):
                assert cache.peek(key) == key
                assert cache.size <= cache.capacity
            assert cache.size <= max(before, cache.capacity)
        elif name == "get":
            assert cache.get(key) in (key, None)
        elif name == "resize":
            cache.resize(key)
        elif name == "pin" and cache.peek(key):
            cache.pin(key, 1)
            pins.append(key)
        elif name == "unpin" and key in pins:
            cache.pin(key, -1)
            pins.remove(key)
        cache.check_integrity()
        assert all(cache.peek(key) for key in pins)


def filled(cache, tenant, count, uses):
    keys = [f"{tenant}-{uses}-{index}" for index in range(count)]
    for key in keys:
        cache.put(key, key, 0, tenant)
        for _ in range(uses - 1):
            cache.get(key)
    return keys


def test_single_use_entries_evict_no_working_set_not_even_their_own_tenants():
    cache = FairCache("test", 100 * ENTRY_BYTES)
    working = filled(cache, "good", 70, uses=2)
    filled(cache, "flood", 5000, uses=1)
    filled(cache, "good", 5000, uses=1)
    assert all(map(cache.peek, working))


def test_a_flood_that_repeats_each_entry_evicts_only_its_own():
    cache = FairCache("test", 100 * ENTRY_BYTES)
    working, fresh = filled(cache, "good", 35, uses=2), filled(cache, "good", 5, uses=1)
    filled(cache, "flood", 5000, uses=2)
    assert all(map(cache.peek, working + fresh))


def test_a_new_working_set_replaces_an_old_one():
    cache = FairCache("test", 100 * ENTRY_BYTES)
    filled(cache, "only", 100, uses=2)
    assert all(map(cache.peek, filled(cache, "only", 70, uses=3)))
