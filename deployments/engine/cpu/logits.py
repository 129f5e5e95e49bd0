"""The steps of sampling that vLLM has only as compiled kernels. Each takes one request's row of logits."""

from collections.abc import Collection, Mapping

import numpy as np
import torch

from deployments.engine.cpu.sequence import Bitmask


def apply_bitmask(logits: torch.Tensor, mask: Bitmask) -> None:
    allowed = np.unpackbits(mask.view(np.uint8), count=len(logits), bitorder="little")
    logits.masked_fill_(torch.from_numpy(allowed == 0), -torch.inf)


def keep_only(logits: torch.Tensor, tokens: list[int]) -> None:
    kept = logits[tokens]
    logits.fill_(-torch.inf)
    logits[tokens] = kept


def add_bias(logits: torch.Tensor, bias: Mapping[int, float]) -> None:
    logits[list(bias)] += torch.tensor(list(bias.values()), dtype=torch.float64).float()


def forbid_stopping(logits: torch.Tensor, stop_tokens: Collection[int], *, unless_forced: bool) -> None:
    """With `unless_forced`, a grammar that leaves nothing but stop tokens may still end."""
    tokens = [token for token in stop_tokens if token < len(logits)]
    before = logits[tokens]
    logits[tokens] = -torch.inf
    if unless_forced and logits.max() == -torch.inf:
        logits[tokens] = before


def draw(logits: torch.Tensor, seed: int, position: int) -> int:
    """Samples by the Gumbel-max trick, or returns token 0 if all are masked.

    The noise depends on the seed and the position alone, so batching and preemption do not change it.
    """
    noise = np.random.default_rng([seed % 2**64, position]).standard_exponential(len(logits))
    return int((logits - torch.from_numpy(noise).clamp_(min=1e-300).log_()).argmax())
