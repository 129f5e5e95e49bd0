"""One sequence's grammar, as the engine's scheduler sees it."""

from collections.abc import Callable, Collection
from functools import cache
from typing import TYPE_CHECKING

from admission.errors import Refusal
from compile_tier.decode.failures import no_token_allowed, overrun
from compile_tier.grammars.matchers import Bitmask, EngineError, Matcher
from compile_tier.handle import Handle

if TYPE_CHECKING:
    from compile_tier.decode.guard import Guard


class Sequence:
    """Has the methods of vLLM's StructuredOutputGrammar, but only takes notes.

    Native calls cannot be interrupted, so none runs on the scheduler's thread. The guard replays the notes
    once a step, on a thread that it can abandon. A draft token that the grammar rejects is noted like any
    other: the mask before it already forbids it, and the rollback that follows takes it back.
    """

    __slots__ = (
        "_guard", "_matcher", "_narrowed", "_notes", "_rejected", "_stops", "_terminated",
        "cpu_s", "failure", "handle", "request_id", "rows",
    )  # fmt: skip

    def __init__(
        self,
        request_id: str,
        handle: Handle,
        matcher: Callable[[], Matcher],
        stops: Collection[int],
        guard: "Guard",
        narrowed: bool,
    ) -> None:
        """`matcher` is called at the first mask, and may wait for a load.

        `narrowed`: sampling options may rule out all that a mask allows, so each token is checked at once.
        """
        self._narrowed = narrowed
        self.request_id, self.handle = request_id, handle
        self.failure: Refusal | None = None
        self.cpu_s = 0.0  # of its last replay
        self.rows: list[int] = []  # of the bitmask, which its next replay fills
        self._matcher, self._stops, self._guard = cache(matcher), frozenset(stops), guard
        self._notes: list[int | None] = []  # a token to accept, minus a count to roll back, or None for a fill
        self._rejected = 0  # noted tokens, from the first that the matcher would not take
        self._terminated = False

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        if self._terminated:
            return True
        if self._stops.isdisjoint(tokens):
            if self._narrowed and self.validate_tokens(tokens) != tokens:
                return False
            self._notes += tokens
            return True
        end = next(index for index, token in enumerate(tokens) if token in self._stops)
        if len(self.validate_tokens(tokens)) <= end:
            return False
        self._notes += tokens[:end]
        self._terminated = True
        return True

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return [] if self._terminated else self._guard.ask(self, tokens)

    def rollback(self, count: int) -> None:
        if count and self._terminated:
            self._terminated, count = False, count - 1  # the matcher never took the stop token
        if count:
            self._notes.append(-count)

    def fill_bitmask(self, bitmask: object, row: int) -> None:
        if not self.rows:
            self._guard.due.append(self)
        self.rows.append(row)
        self._notes.append(None)

    def is_terminated(self) -> bool:
        return self._terminated

    def replay(self, bitmask: Bitmask, tokens: list[int] | None) -> list[int]:
        """Brings the matcher up to date. With `tokens`, also returns the prefix of them that it would take."""
        notes, rows = self._notes, iter(self.rows)
        self._notes = []
        try:
            matcher = self._matcher()
            for note in notes:
                if note is None:
                    if self._rejected:
                        bitmask[next(rows)] = -1
                    else:
                        matcher.fill(bitmask, next(rows))
                elif note < 0:
                    undone = min(-note, self._rejected)
                    self._rejected -= undone
                    if undone < -note:
                        matcher.rollback(-note - undone)
                elif self._rejected or not matcher.accept(note):
                    self._rejected += 1
            self.rows = []
            if tokens is not None:
                return [] if self._rejected else self._try(matcher, tokens)
        except Refusal as refusal:
            self.failure = refusal
        except EngineError as error:
            self.failure = overrun(f"the engine gave up ({str(error).partition(chr(10))[0][:200]})")
        except Exception as error:  # one sequence's native fault must not end the engine
            self.failure = overrun(f"the engine failed ({type(error).__name__})")
        if self._rejected and not self.failure:  # every draft has been rolled back, so this was a real token
            self.failure = no_token_allowed()
        return []

    def _try(self, matcher: Matcher, tokens: list[int]) -> list[int]:
        taken, stopped = 0, False
        for token in tokens:
            if token in self._stops:
                stopped = matcher.complete()
                break
            if token < 0 or not matcher.accept(token):
                break
            taken += 1
        if taken:
            matcher.rollback(taken)
        return tokens[: taken + stopped]
