"""One sequence's place in a grammar, with the same interface in both engines."""

from collections.abc import Collection
from typing import Protocol

import llguidance
import numpy as np
import numpy.typing as npt
import xgrammar

Bitmask = npt.NDArray[np.int32]


class EngineError(Exception):
    """An engine refused a grammar, or gave up on a mask."""


class Matcher(Protocol):
    """Masks allow a stop token only once the grammar is complete. `accept` is never given one."""

    def fill(self, bitmask: Bitmask, row: int) -> None: ...
    def accept(self, token: int) -> bool: ...
    def rollback(self, count: int) -> None: ...
    def complete(self) -> bool: ...


class XgrammarMatcher:
    def __init__(self, matcher: xgrammar.GrammarMatcher) -> None:
        self.fill = matcher.fill_next_token_bitmask
        self.accept = matcher.accept_token
        self.rollback = matcher.rollback
        self.complete = matcher.is_completed


class LlguidanceMatcher:
    def __init__(self, matcher: llguidance.LLMatcher) -> None:
        self._matcher = matcher

    def fill(self, bitmask: Bitmask, row: int) -> None:
        mask = bitmask[row]
        self._matcher.unsafe_compute_mask_ptr(mask.ctypes.data, mask.nbytes)
        self._raise_if_failed()

    def accept(self, token: int) -> bool:
        if self._matcher.try_consume_tokens([token]):
            return True
        self._raise_if_failed()
        return False

    def rollback(self, count: int) -> None:
        self._matcher.rollback(count)

    def complete(self) -> bool:
        return self._matcher.is_accepting()

    def _raise_if_failed(self) -> None:
        if self._matcher.is_error():
            raise EngineError(self._matcher.get_error())


def stopping_at(matcher: Matcher, stops: Collection[int], eos_id: int) -> Matcher:
    """Both engines handle only the end token: any other stop token is plain text to them."""
    others = [token for token in stops if token != eos_id]
    return _MoreStops(matcher, others) if others else matcher


class _MoreStops:
    def __init__(self, matcher: Matcher, stops: list[int]) -> None:
        self._matcher = matcher
        self._bits = [(token >> 5, np.uint32(1 << (token & 31))) for token in stops]

    def fill(self, bitmask: Bitmask, row: int) -> None:
        self._matcher.fill(bitmask, row)
        words, complete = bitmask[row].view(np.uint32), self.complete()
        for word, bit in self._bits:
            words[word] = words[word] | bit if complete else words[word] & ~bit

    def accept(self, token: int) -> bool:
        return self._matcher.accept(token)

    def rollback(self, count: int) -> None:
        self._matcher.rollback(count)

    def complete(self) -> bool:
        return self._matcher.complete()
