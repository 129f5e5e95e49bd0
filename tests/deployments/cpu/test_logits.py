import numpy as np
import pytest
import torch

from deployments.engine.cpu.logits import apply_bitmask, draw, forbid_stopping, keep_only


def possible(logits: torch.Tensor) -> list[int]:
    return logits.isfinite().nonzero().flatten().tolist()


def test_a_bitmask_is_read_from_its_lowest_bit() -> None:
    logits = torch.zeros(40)
    apply_bitmask(logits, np.array([-(2**31) + 1, 2 + 2**20], dtype=np.int32))
    assert possible(logits) == [0, 31, 33]


def test_allowed_tokens_do_not_lift_a_mask() -> None:
    logits = torch.tensor([0, -torch.inf, 0, 0])
    keep_only(logits, [1, 2])
    assert possible(logits) == [2]


@pytest.mark.parametrize(
    ("others", "grammar", "left"), [(0.0, True, [1]), (-torch.inf, True, [0]), (-torch.inf, False, [])]
)
def test_stop_tokens_return_only_when_a_grammar_leaves_nothing_else(
    others: float, grammar: bool, left: list[int]
) -> None:
    logits = torch.tensor([0, others, -torch.inf])
    forbid_stopping(logits, {0, 2}, unless_forced=grammar)
    assert possible(logits) == left


def test_draws_follow_the_distribution() -> None:
    chances = [0.6, 0.0, 0.3, 0.1]
    draws = [draw(torch.tensor(chances).log(), -5, position) for position in range(3000)]
    assert np.bincount(draws) / len(draws) == pytest.approx(chances, abs=0.03)
    assert 1 not in draws


def test_a_fully_masked_row_still_gives_a_token() -> None:
    assert draw(torch.full((8,), -torch.inf), 0, 0) == 0
