"""Settles a request's content constraint and its tools into one `Constraint`."""

from typing import Any

from admission.content import find_grammar, place_grammar, take_options
from admission.errors import Reason, Refusal, unsupported
from admission.request import Constraint, Route
from admission.rules import CONSTRAINED
from admission.scope import Scope
from admission.tool_choice import FORCED, callable_tools


def settle_constraint(body: dict[str, Any], scope: Scope) -> Constraint:
    """Also rewrites `body`, so that vLLM enforces just what the result describes."""
    whitespace, closed = take_options(body, scope)
    grammar = find_grammar(body, scope)
    mode, tools = callable_tools(body, scope)
    forced = mode in FORCED
    if grammar is not None and forced:
        # The forced call wins, as in vLLM, but for this one pairing, which vLLM refuses.
        if (
            mode == "named"
            and scope.route in (Route.CHAT, Route.CHECK)
            and grammar.kind in ("json", "regex", "choice")
            and grammar.param.startswith(("structured_outputs", "guided_"))
        ):
            raise unsupported(grammar.param, "cannot apply when `tool_choice` names a tool. Send only one.")
        grammar = None
    place_grammar(body, grammar, scope)
    if scope.route not in CONSTRAINED:  # it only counts tokens
        return Constraint(whitespace=whitespace)
    if grammar is None and not any(tool.parameters for tool in tools):
        if scope.route is Route.CHECK:
            message = (
                "There is nothing to check. Send `response_format`, `structured_outputs`, "
                "or `tools` that are strict or that `tool_choice` forces."
            )
            raise Refusal(Reason.INVALID_VALUE, message, "response_format")
    elif body.get("use_beam_search"):
        raise unsupported("use_beam_search", "ignores grammars and forced or strict tools. Turn it off.")
    return Constraint(grammar.param if grammar else None, tools, forced, whitespace, closed)
