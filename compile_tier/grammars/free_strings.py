"""Spares XGrammar the tokens inside a JSON string that has no constraint, which are most tokens of most replies.

There, a token of plain characters leads back to the same place in the grammar. So the matcher need not see it,
and the mask stays as it is.
"""

import re
from collections.abc import Collection, Iterable

import xgrammar

from compile_tier.grammars.matchers import Bitmask

_RULE = re.compile(r"^(\S+) ::= (.*)", re.MULTILINE)
_BODY = r'(("\"") | ([^\0-\x1f\"\\\r\n] {0}) | ("\\" {1} {0}))'
_ESCAPE = re.compile(r'\("\\\\" (\w+) ')
_PLAIN = re.compile(r'[^\0-\x1f"\\\udc80-\udcff]+')
_ONLY_STATE = re.compile(r"[^(]*\(rule_id=(\d+), ([^(]*), rule_start_pos=\d+([^(]*)")
_LOOKS = 2  # plain tokens in a row, after which a matcher that is not in a free string will not find one


def plain_tokens(tokens: Iterable[bytes]) -> bytearray:
    """For each token, whether it is whole characters that JSON does not escape."""
    return bytearray(bool(_PLAIN.fullmatch(token.decode(errors="surrogateescape"))) for token in tokens)


def string_rules(grammar: xgrammar.Grammar) -> tuple[int, ...]:
    """The ids of the rules that stand for the rest of a free string, judged by their bodies."""
    return tuple(
        number
        for number, (name, body) in enumerate(_RULE.findall(str(grammar)))
        if (escape := _ESCAPE.search(body)) and body.partition(" (=")[0] == _BODY.format(name, escape[1])
    )


class SkippingMatcher:
    _mask: Bitmask | None  # kept while it is inside a free string
    _state: tuple[str, ...] | None  # at the last look

    def __init__(
        self, native: xgrammar.GrammarMatcher, plain: bytearray, rules: Collection[int], loops: set[tuple[str, ...]]
    ) -> None:
        """`loops` are the states that a plain token has led back to. All matchers of a grammar share them."""
        self.complete = native.is_completed
        self._native, self._plain, self._rules, self._loops = native, plain, rules, loops
        self._seen = bytearray()  # for each token, whether the native matcher took it
        self._leave_string()

    def fill(self, bitmask: Bitmask, row: int) -> None:
        if self._mask is not None:
            bitmask[row] = self._mask
            return
        self._native.fill_next_token_bitmask(bitmask, row)
        if self._inside:
            self._mask = bitmask[row].copy()

    def accept(self, token: int) -> bool:
        plain = 0 <= token < len(self._plain) and self._plain[token]
        if plain and self._inside:
            self._seen.append(False)
            return True
        if not self._native.accept_token(token):
            return False
        self._seen.append(True)
        if not plain:
            self._leave_string()
        elif self._looks < _LOOKS:
            self._look()
        return True

    def rollback(self, count: int) -> None:
        if seen := sum(self._seen[-count:]):
            self._native.rollback(seen)
            self._leave_string()
        del self._seen[-count:]

    def _leave_string(self) -> None:
        self._inside, self._looks, self._state, self._mask = False, 0, None, None

    def _look(self) -> None:
        """A second state would be another alternative, such as a constant, for which the text does matter."""
        found = _ONLY_STATE.fullmatch(self._native._debug_print_internal_state())
        state: tuple[str, ...] | None = found.groups() if found and int(found[1]) in self._rules else None
        if state is not None and state == self._state:  # so it is not the middle of an escape
            self._loops.add(state)
        self._state, self._inside, self._looks = state, state in self._loops, self._looks + 1
