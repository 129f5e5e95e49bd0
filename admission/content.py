"""The constraint on a reply's content: found under any of its names, and put where the route reads it."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from admission import values
from admission.errors import Reason, Refusal, invalid, unsupported
from admission.grammars import KINDS, Grammar, Kind, malformed, read_grammar, schema_source
from admission.request import ANTHROPIC, Route, Whitespace
from admission.scope import Scope
from admission.steering import Steering

LEGACY: dict[str, Kind] = {
    "guided_json": "json",
    "guided_regex": "regex",
    "guided_choice": "choice",
    "guided_grammar": "grammar",
    "structural_tag": "structural_tag",
}
OPTIONS = ("disable_any_whitespace", "disable_additional_properties", "whitespace_pattern")
BACKEND = ("_backend", "_backend_was_auto")

# The route's own field, which stays as it was sent because templates and replies show its name.
_NATIVE = {Route.RESPONSES: "text"} | dict.fromkeys(ANTHROPIC, "output_config")
_BLANK = r"(?:[ \t\n\r]|\\[stnr ]|\\x20)"
_SPACES = re.compile(r"(?: |\\ |\\x20|\[ \])(?:[?*]|\{[01]?,?1\})?")
_ANY_BLANKS = re.compile(rf"(?:{_BLANK}|\[{_BLANK}+\])(?:[?*]|\{{0?,\d*\}})")


def take_options(body: dict[str, Any], scope: Scope) -> tuple[Whitespace, bool]:
    """How JSON is laid out, and whether objects are closed."""
    given = values.mapping(body.get("structured_outputs", {}), "structured_outputs")
    for key, value in given.items():
        if value is None or key in KINDS or key in OPTIONS:
            continue
        if key not in BACKEND:  # most likely a misspelt constraint, which must not be lost
            raise invalid("structured_outputs", f"keyed by {', '.join(KINDS + OPTIONS)}", key)
        if value:
            scope.require(Steering.GRAMMAR_BACKEND, f"structured_outputs.{key}")
    whitespace = scope.facts.whitespace
    if (compact := given.get("disable_any_whitespace")) is not None:
        compact = values.flag(compact, "structured_outputs.disable_any_whitespace")
        whitespace = Whitespace.COMPACT if compact else Whitespace.FREE
    patterns = {
        "guided_whitespace_pattern": body.pop("guided_whitespace_pattern", None),
        "structured_outputs.whitespace_pattern": given.get("whitespace_pattern"),
    }
    for param, pattern in patterns.items():
        if pattern is not None:
            asked = _whitespace_of(values.name(pattern, param, scope), param)
            whitespace = Whitespace.COMPACT if compact else asked
    closed = given.get("disable_additional_properties")
    return whitespace, closed is None or values.flag(closed, "structured_outputs.disable_additional_properties")


def _whitespace_of(pattern: str, param: str) -> Whitespace:
    if not pattern:
        return Whitespace.COMPACT
    if _SPACES.fullmatch(pattern):
        return Whitespace.SPACED
    if _ANY_BLANKS.fullmatch(pattern):
        return Whitespace.FREE
    raise unsupported(param, r'must be "" (compact), " ?" (one line) or "\s*" (free, within a bound).')


def find_grammar(body: dict[str, Any], scope: Scope) -> Grammar | None:
    found = list(_grammars(body, scope))
    if len(found) > 1:
        first, second = found[0].param, found[1].param
        message = f"`{first}` and `{second}` both constrain the reply. Send only one."
        raise Refusal(Reason.INVALID_VALUE, message, second)
    return found[0] if found else None


def _grammars(body: dict[str, Any], scope: Scope) -> Iterator[Grammar]:
    formats = {name: body.get(name) for name in ("response_format", "output_format")}
    for name in ("text", "output_config"):
        if name in body and (isinstance(body[name], dict) or name == _NATIVE.get(scope.route)):
            formats[f"{name}.format"] = values.mapping(body[name], name).get("format")
            rest = {key: value for key, value in body[name].items() if key != "format"}
            values.sized(rest, name, scope, "max_option_bytes")
    for param, value in formats.items():
        if value is not None and (grammar := _format(values.mapping(value, param), param, scope)):
            yield grammar
    if given := body.get("structured_outputs"):
        for kind in KINDS:
            if given.get(kind) is not None:
                yield read_grammar(kind, given[kind], f"structured_outputs.{kind}", scope.limits)
    for name, kind in LEGACY.items():
        if name in body:
            yield read_grammar(kind, body[name], name, scope.limits)


def _format(given: dict[str, Any], param: str, scope: Scope) -> Grammar | None:
    """OpenAI's `response_format` wraps the schema in `json_schema`; the other protocols' formats do not."""
    wrapped, anthropic = param == "response_format", param.startswith("output_")
    kind = given.get("type", "json_schema" if anthropic else None)
    kinds = ["json_schema"] if anthropic else ["text", "json_object", "json_schema"]
    if wrapped:
        kinds.append("structural_tag")
    if kind not in kinds:
        raise invalid(f"{param}.type", " or ".join(f'"{each}"' for each in kinds), kind)
    if kind == "structural_tag":
        return read_grammar("structural_tag", given, param, scope.limits)
    if kind != "json_schema":
        if given.get("schema") or given.get("json_schema"):
            raise malformed(f"{param}.type", f'is "{kind}", which would lose the schema. Use "json_schema".')
        return Grammar("json_object", True, param) if kind == "json_object" else None
    shape = '{"type": "json_schema", "name": ..., "schema": {...}}'
    if wrapped:
        shape = '{"type": "json_schema", "json_schema": {"name": ..., "schema": {...}}}'
        param += ".json_schema"
        if not isinstance(given.get("json_schema"), dict):
            raise malformed(param, f"must be an object. Send {shape}.")
        given = given["json_schema"]
    if given.get("schema") is None:
        raise malformed(f"{param}.schema", f"is missing. Send {shape}.")
    schema_source(given["schema"], f"{param}.schema", scope.limits)
    if not anthropic:
        given["name"] = values.name(given.get("name") or "response", f"{param}.name", scope)
    return Grammar("json", given["schema"], f"{param}.schema")


def place_grammar(body: dict[str, Any], grammar: Grammar | None, scope: Scope) -> None:
    """Leave `grammar` as the body's only content constraint, in a field that vLLM reads on this route."""
    native = _NATIVE.get(scope.route, "response_format")
    stays = grammar is not None and grammar.param.partition(".")[0] == native
    for name in ("structured_outputs", "response_format", "text", "output_config", "output_format", *LEGACY):
        if name != native or (name == "response_format" and not stays):
            body.pop(name, None)
    if native in body and not stays:
        body[native].pop("format", None)
    if grammar is None:
        return
    if native == "output_config":
        body.setdefault(native, {})["format"] = {"type": "json_schema", "schema": _as_schema(grammar, scope)}
    elif not stays:
        body["structured_outputs"] = {grammar.kind: grammar.value}


def _as_schema(grammar: Grammar, scope: Scope) -> dict[str, Any]:
    if grammar.kind == "json_object":
        return {"type": "object"}
    if grammar.kind != "json":
        raise unsupported(grammar.param, f"cannot be enforced on {scope.route}. Use {Route.CHAT}.")
    schema = msgspec.json.decode(grammar.value) if isinstance(grammar.value, str) else grammar.value
    if schema is False:
        raise malformed(grammar.param, "is false, which allows no reply.")
    # vLLM would take an empty schema for no constraint at all.
    return schema if schema and isinstance(schema, dict) else {"$comment": "any"}
