"""Judges a regex by its shape."""

import re

from compile_tier.grammars.matchers import EngineError

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?(?::|P?<\w+>)|\{\d*(?:,\d*)?\}|.", re.DOTALL)
# What XGrammar reads differently from other regex engines, or skips: text outside ASCII, lookaround, flags,
# back-references, word boundaries, Unicode classes, and anchors that are not at an end.
_MISREAD = re.compile(r"[^ -~\t\n\r]|\(\?(?!:)|\\[0-9bBpPkAZzux]|\[:|&&|(?<=[^\[\\])\^|(?<!\\)\$(?!\Z)")


def for_xgrammar(pattern: str) -> str:
    """XGrammar's dot also matches a newline."""
    if found := _MISREAD.search(pattern):
        raise EngineError(f"it would not enforce {found[0]!r} in a regex")
    return "".join(r"[^\n]" if token == "." else token for token in _TOKEN.findall(pattern))


def nests_repeats(pattern: str) -> bool:
    r"""Whether a repeated group holds a repeat of varying length, as in (\w+\s?){1,50}.

    Such a pattern can match one text in very many ways, and XGrammar follows them all. A trial does not
    show that when it starts only after a long prefix.
    """
    varies = [False]  # for each open group
    closed_varies = False
    for token in _TOKEN.findall(pattern):
        repeats = token in ("*", "+") or (token[0] == "{" and len(token) > 2)
        if repeats and closed_varies:
            return True
        closed_varies = False
        if token[0] == "(":
            varies.append(False)
        elif token == ")" and len(varies) > 1:
            closed_varies = varies.pop()
            varies[-1] |= closed_varies
        elif repeats and not token[1:-1].isdigit():
            varies[-1] = True
    return False
