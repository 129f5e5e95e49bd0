"""Runs a loaded grammar's masks: on random walks for their cost, and on a given text."""

import random
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from compile_tier.grammars.engines import Engines, Loaded
from compile_tier.grammars.matchers import Bitmask

_STEPS = 48
# For each walk, how often it closes a string or a container when it can. Walks that never do find costs
# that grow inside one value; the others reach later fields.
_HASTE = (0.0, 0.3, 0.8)


class Cost(NamedTuple):
    """CPU seconds for a token."""

    mean: float
    worst: float


class Trial:
    def __init__(self, engines: Engines) -> None:
        self._engines = engines
        self._ids: dict[bytes, list[int]] = {}
        for token, text in enumerate(engines.tokens):
            self._ids.setdefault(text, []).append(token)
        self._longest = max(map(len, self._ids))
        self._closers = [self._ids[text][0] for text in (b'"', b",", b"]", b"}") if text in self._ids]

    def cost(self, loaded: Loaded, give_up_s: float) -> Cost:
        """What tokens cost on a few seeded walks, which end at the first that passes `give_up_s`."""
        seconds = []
        for each in self._walk(loaded, give_up_s):
            seconds.append(each)
            if each > give_up_s:
                break
        return Cost(sum(seconds) / len(seconds), max(seconds))

    def stuck(self, loaded: Loaded) -> bool:
        """Whether the first mask allows nothing at all."""
        mask = self._engines.bitmask()
        loaded([self._engines.eos_id]).fill(mask, 0)
        return not mask.any()

    def allows(self, loaded: Loaded, text: str) -> bool:
        """Whether the masks let `text` through and then allow the end token."""
        eos = self._engines.eos_id
        matcher, mask = loaded([eos]), self._engines.bitmask()
        data, at = text.encode(errors="surrogatepass"), 0
        while True:
            matcher.fill(mask, 0)
            if at == len(data):
                return _has(mask, eos)
            ends = range(min(len(data), at + self._longest), at, -1)
            tokens = (token for end in ends for token in self._ids.get(data[at:end], ()))
            token = next((token for token in tokens if token != eos and _has(mask, token)), None)
            if token is None or not matcher.accept(token):
                return False
            at += len(self._engines.tokens[token])

    def _walk(self, loaded: Loaded, give_up_s: float) -> Iterator[float]:
        eos, mask = self._engines.eos_id, self._engines.bitmask()
        for haste in _HASTE:
            rng, matcher, accept_s = random.Random(haste), loaded([eos]), 0.0
            for _ in range(_STEPS):
                start = time.thread_time()
                matcher.fill(mask, 0)
                fill_s = time.thread_time() - start
                if give_up_s < fill_s < 4 * give_up_s:  # a fresh fork's page faults are not the grammar's cost
                    start = time.thread_time()
                    matcher.fill(mask, 0)
                    fill_s = time.thread_time() - start
                yield accept_s + fill_s
                mask.view(np.uint32)[0, eos >> 5] &= ~np.uint32(1 << (eos & 31))
                token = self._pick(mask, rng, haste)
                start = time.thread_time()
                if token is None or not matcher.accept(token):
                    break
                accept_s = time.thread_time() - start

    def _pick(self, mask: Bitmask, rng: random.Random, haste: float) -> int | None:
        if rng.random() < haste and (closers := [token for token in self._closers if _has(mask, token)]):
            return rng.choice(closers)
        words = np.flatnonzero(mask[0])
        if not len(words):
            return None
        first = 32 * int(words[rng.randrange(len(words))])
        return rng.choice([token for token in range(first, first + 32) if _has(mask, token)])


def _has(mask: Bitmask, token: int) -> bool:
    return bool(int(mask[0, token >> 5]) >> (token & 31) & 1)
