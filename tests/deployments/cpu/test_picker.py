from types import SimpleNamespace
from typing import Any

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from deployments.engine.cpu.picker import Picker
from deployments.engine.cpu.sequence import Bitmask, Sequence

VOCAB = 2010
STOP = 2
tokens = st.integers(0, VOCAB - 1)


def picker(prompt: int = 1, **options: Any) -> Picker:
    defaults = {"seed": None, "allowed_token_ids": None, "logit_bias": None, "min_tokens": 0}
    params = SimpleNamespace(**defaults | options, all_stop_token_ids={STOP})
    return Picker(Sequence("id", params, [prompt], 1), VOCAB)


def mask(*allowed: int) -> Bitmask:
    bits = np.zeros(2016, dtype=bool)
    bits[list(allowed)] = True
    return np.packbits(bits, bitorder="little").view(np.int32)


@given(st.sets(tokens, min_size=1), st.lists(tokens), st.dictionaries(tokens, st.floats(-100, 100)), tokens)
def test_never_picks_what_the_mask_forbids(
    allowed: set[int], wanted: list[int], bias: dict[int, float], position: int
) -> None:
    steered = picker(allowed_token_ids=wanted, logit_bias=bias, min_tokens=VOCAB // 2)
    token = steered.pick(position, mask(*allowed, VOCAB + 1))
    assert token in (allowed.intersection(wanted) or allowed)


def test_takes_the_strongest_bias_that_the_mask_allows() -> None:
    steered = picker(logit_bias={5: 100, 6: 50, 7: 20})
    assert [steered.pick(1, rows) for rows in (None, mask(6, 7, 8), mask(8))] == [5, 6, 8]


def test_stops_before_min_tokens_only_when_forced() -> None:
    steered = picker(logit_bias={STOP: 100}, min_tokens=3)
    assert [steered.pick(position, mask(STOP, 99)) for position in (1, 2, 3, 4)] == [99, 99, 99, STOP]
    assert steered.pick(1, mask(STOP)) == STOP


def test_the_prompt_and_seed_decide_the_output() -> None:
    def output(source: Picker) -> list[int]:
        return [source.pick(position, None) for position in range(20)]

    assert output(picker()) == output(picker())
    assert output(picker(prompt=2)) != output(picker()) != output(picker(seed=1))


def test_every_allowed_token_gets_its_turn() -> None:
    allowed = {3, 4, 31, 32, 500}
    assert {picker().pick(position, mask(*allowed)) for position in range(200)} == allowed


def test_an_empty_mask_still_gives_a_token() -> None:
    assert 0 <= picker().pick(1, mask()) < VOCAB
