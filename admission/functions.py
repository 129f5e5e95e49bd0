"""The functions that a request offers, as vLLM will see them, whichever protocol declares them."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from admission import values
from admission.errors import Reason, Refusal, excerpt, invalid, too_many
from admission.grammars import check_size, schema_source
from admission.request import ANTHROPIC, Route
from admission.scope import Scope

# What vLLM puts in place of parameters that are missing, and of those of its Responses tools.
NO_PARAMETERS = b'{"type":"object","properties":{}}'
CUSTOM_PARAMETERS = (
    b'{"type":"object","properties":{"input":{"type":"string",'
    b'"description":"The text payload for this tool."}},"required":["input"],"additionalProperties":false}'
)
SEARCH_PARAMETERS = (
    b'{"type":"object","properties":{"query":{"type":"string",'
    b'"description":"What to search the available tools for."}},"required":["query"]}'
)


class Function(Struct, frozen=True):
    name: str  # in a namespace, namespace__name
    local_name: str
    param: str
    parameters: bytes
    strict: bool = False
    has_text_grammar: bool = False  # a custom tool's, which vLLM only shows to the model


def offered_functions(body: dict[str, Any], scope: Scope) -> dict[str, Function]:
    reader = _Reader(scope)
    functions: dict[str, Function] = {}
    for function in reader.read_all(body.get("tools", []), "tools"):
        if functions.setdefault(function.name, function) is not function:
            message = f"`tools` has two named {excerpt(function.name)}. Give each its own name."
            raise Refusal(Reason.INVALID_VALUE, message, "tools")
    if scope.route is Route.RESPONSES and isinstance(body["input"], list):
        _add_from_input(functions, body["input"], reader)
    elif scope.route in ANTHROPIC:
        _apply_tool_changes(functions, body["messages"], reader)
    return functions


class _Reader:
    """Reads declarations, and keeps the totals that the limits apply to."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._count = self._bytes = 0

    def read_all(self, tools: object, where: str, prefix: str = "") -> Iterator[Function]:
        for index, tool in enumerate(values.array(tools, where)):
            yield from self.read(tool, f"{where}[{index}]", prefix)

    def read(self, tool: Any, where: str, prefix: str = "") -> Iterator[Function]:
        self._count += 1
        if self._count > (most := self._scope.limits.max_tools):
            raise too_many(_field(where), self._count, "or more tools", most, "max_tools")
        kind = values.mapping(tool, where).get("type")
        if self._scope.route is Route.RESPONSES:
            yield from self._responses_tool(tool, where, prefix)
        elif self._scope.route in ANTHROPIC:
            if kind not in (None, "custom"):
                raise invalid(f"{where}.type", '"custom" or absent, as vLLM has no built-in tools here', kind)
            schema = values.mapping(tool.get("input_schema"), f"{where}.input_schema")
            function = self._function(tool, where, "input_schema")
            if "type" not in schema:  # vLLM adds it
                typed = msgspec.json.encode({**schema, "type": "object"})
                function = msgspec.structs.replace(function, parameters=typed)
            yield function
        elif tool.setdefault("type", "function") == "function":
            where += ".function"
            yield self._function(values.mapping(tool.get("function"), where), where, "parameters")
        else:
            raise invalid(f"{where}.type", '"function"', kind)

    def _responses_tool(self, tool: dict[str, Any], where: str, prefix: str) -> Iterator[Function]:
        kind = values.name(tool.get("type"), f"{where}.type", self._scope)
        if kind == "function":
            yield self._function(tool, where, "parameters", prefix)
        elif kind == "custom":
            name, form = self._name(tool, where), values.mapping(tool.get("format") or {}, f"{where}.format")
            if grammar := form.get("type") == "grammar":
                param = f"{where}.format.definition"
                self._spend(values.size_of(values.string(form.get("definition"), param)), param)
            yield Function(prefix + name, name, f"{where}.format", CUSTOM_PARAMETERS, has_text_grammar=grammar)
        elif prefix:
            raise invalid(f"{where}.type", '"function" or "custom" inside a namespace', kind)
        elif kind == "namespace":
            yield from self.read_all(tool.get("tools"), f"{where}.tools", f"{self._name(tool, where)}__")
        elif kind == "tool_search" and tool.get("execution") == "client":
            parameters = self._parameters(tool.get("parameters"), f"{where}.parameters") or SEARCH_PARAMETERS
            yield Function(kind, kind, f"{where}.parameters", parameters)
        else:  # built in: vLLM runs it on the operator's tool server, or ignores it
            values.sized(tool, where, self._scope, "max_option_bytes")

    def _function(self, tool: dict[str, Any], where: str, key: str, prefix: str = "") -> Function:
        name, param = self._name(tool, where), f"{where}.{key}"
        if tool.get("strict") is not None:
            tool["strict"] = values.flag(tool["strict"], f"{where}.strict")
        parameters = self._parameters(tool.get(key), param) or NO_PARAMETERS
        return Function(prefix + name, name, param, parameters, bool(tool.get("strict")))

    def _name(self, tool: dict[str, Any], where: str) -> str:
        if name := values.name(tool.get("name"), f"{where}.name", self._scope):
            return name
        raise invalid(f"{where}.name", "a string that is not empty", name)

    def _parameters(self, schema: object, param: str) -> bytes | None:
        if schema is None or schema == {}:
            return None
        source = schema_source(schema, param, self._scope.limits)
        self._spend(len(source), param)
        return source

    def _spend(self, size: int, param: str) -> None:
        self._bytes += size
        check_size(self._bytes, param if size == self._bytes else _field(param), self._scope.limits)


def _field(param: str) -> str:
    return param.partition("[")[0]


def _add_from_input(functions: dict[str, Function], items: list[dict[str, Any]], reader: _Reader) -> None:
    """Additional tools replace those of the same name. Tools that a search found do not."""
    found: dict[str, Function] = {}
    for index, item in enumerate(items):
        if (kind := item.get("type")) in ("additional_tools", "tool_search_output"):
            for function in reader.read_all(item.get("tools") or [], f"input[{index}].tools"):
                (functions if kind == "additional_tools" else found)[function.name] = function
    for name, function in found.items():
        functions.setdefault(name, function)


def _apply_tool_changes(functions: dict[str, Function], messages: list[dict[str, Any]], reader: _Reader) -> None:
    removed: set[str] = set()
    for index, message in enumerate(messages):
        content = message.get("content")
        for position, block in enumerate(content if isinstance(content, list) else ()):
            if not isinstance(block, dict) or block.get("type") not in ("tool_addition", "tool_removal"):
                continue
            where = f"messages[{index}].content[{position}].tool"
            change = values.mapping(block.get("tool"), where)
            if change.get("type") == "tool_definition":
                (function,) = reader.read(change.get("definition"), f"{where}.definition")
                name, functions[function.name] = function.name, function
            elif (name := values.string(change.get("name"), f"{where}.name")) not in functions:
                raise invalid(f"{where}.name", "the name of a tool in `tools`", name)
            (removed.add if block["type"] == "tool_removal" else removed.discard)(name)
    for name in removed:
        del functions[name]
