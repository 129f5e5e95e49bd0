"""Which of the offered functions the reply may call, and whether it must."""

from typing import Any, Literal

from admission import values
from admission.errors import Reason, Refusal, excerpt, invalid, unsupported
from admission.functions import Function, offered_functions
from admission.request import ANTHROPIC, Route, Tool
from admission.scope import Scope

Mode = Literal["none", "auto", "required", "named"]
FORCED: tuple[Mode, ...] = ("required", "named")

_PARAM = "tool_choice"
_MODES: dict[str, Mode] = {"none": "none", "auto": "auto", "required": "required"}
_ANTHROPIC_MODES: dict[str, Mode] = {"none": "none", "auto": "auto", "any": "required", "tool": "named"}


def callable_tools(body: dict[str, Any], scope: Scope) -> tuple[Mode, tuple[Tool, ...]]:
    functions = offered_functions(body, scope)
    if scope.route in ANTHROPIC:
        mode, name = _anthropic_choice(body)
    else:
        mode, name = _openai_choice(body, scope)
    forced = mode in FORCED
    if scope.route in (Route.CHAT_BATCH, Route.COMPLETIONS):
        if forced or (functions and body.get(_PARAM) == "auto"):
            raise unsupported(_PARAM, f"cannot be honoured: {scope.route} calls no tools. Use {Route.CHAT}.")
        body.pop(_PARAM, None)
        return "none", ()
    if forced and not functions:
        message = f"`{_PARAM}` demands a call, but `tools` offers no function. Add one, or do not force it."
        raise Refusal(Reason.INVALID_VALUE, message, _PARAM)
    chosen = [] if mode == "none" else [_named(name, functions)] if mode == "named" else functions.values()
    for function in chosen:
        if forced and function.has_text_grammar:
            why = "would not be enforced in a forced call. Use a function tool, or `structured_outputs`."
            raise unsupported(function.param, why)
    return mode, tuple(Tool(f.name, f.param, f.parameters if forced or f.strict else None) for f in chosen)


def _openai_choice(body: dict[str, Any], scope: Scope) -> tuple[Mode, str]:
    choice = body.get(_PARAM, "auto")
    if isinstance(choice, str) and choice in _MODES:
        return _MODES[choice], ""
    if not isinstance(choice, dict):
        raise invalid(_PARAM, '"none", "auto", "required" or an object that names a function', choice)
    responses = scope.route is Route.RESPONSES
    kind = choice.get("type", "function")
    if kind != "function" and not (responses and kind == "custom"):
        why = f"of type {excerpt(kind)} is not enforced by vLLM. Name a function, or offer fewer tools."
        raise unsupported(_PARAM, why)
    if responses:
        name = values.string(choice.get("name"), f"{_PARAM}.name")
        body[_PARAM] = {"type": kind, "name": name}
    else:
        function = values.mapping(choice.get("function"), f"{_PARAM}.function")
        name = values.string(function.get("name"), f"{_PARAM}.function.name")
        body[_PARAM] = {"type": kind, "function": {"name": name}}
    return "named", name


def _anthropic_choice(body: dict[str, Any]) -> tuple[Mode, str]:
    choice = values.mapping(body.get(_PARAM, {"type": "auto"}), _PARAM)
    kind = choice.get("type")
    if not isinstance(kind, str) or kind not in _ANTHROPIC_MODES:
        raise invalid(f"{_PARAM}.type", '"none", "auto", "any" or "tool"', kind)
    return _ANTHROPIC_MODES[kind], values.string(choice.get("name"), f"{_PARAM}.name") if kind == "tool" else ""


def _named(name: str, functions: dict[str, Function]) -> Function:
    if name in functions:
        return functions[name]
    matches = [function for function in functions.values() if function.local_name == name]
    if len(matches) == 1:
        return matches[0]
    fault = "is in several namespaces. Write namespace__name" if matches else "is not in `tools`. Add it"
    raise Refusal(Reason.INVALID_VALUE, f"`{_PARAM}` names {excerpt(name)}, which {fault}.", _PARAM)
