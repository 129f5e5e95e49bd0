"""The size, depth and shape of one grammar. What it means is the compile tier's business."""

from contextlib import suppress
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from admission import values
from admission.errors import Reason, Refusal, excerpt, too_many
from admission.limits import Limits
from admission.nesting import count_values, parse_nested

Kind = Literal["json", "json_object", "regex", "choice", "grammar", "structural_tag"]
KINDS: tuple[Kind, ...] = get_args(Kind)


class Grammar(Struct, frozen=True):
    kind: Kind  # its key in structured_outputs
    value: Any  # as structured_outputs takes it
    param: str


def malformed(param: str, why: str) -> Refusal:
    return Refusal(Reason.GRAMMAR_INVALID, f"`{param}` {why}", param)


def check_size(size: int, param: str, limits: Limits) -> None:
    if size > limits.max_grammar_bytes:
        message = (
            f"`{param}` holds {size:,} bytes of grammar; the limit is {limits.max_grammar_bytes:,} "
            "(max_grammar_bytes). Shorten it: descriptions count, and $ref shares what repeats."
        )
        raise Refusal(Reason.GRAMMAR_TOO_LARGE, message, param)


def schema_source(schema: object, param: str, limits: Limits) -> bytes:
    """A JSON Schema that was sent as an object, as compact JSON."""
    if not isinstance(schema, dict):
        raise malformed(param, f"must be a JSON Schema object; got {excerpt(schema)}.")
    source = msgspec.json.encode(schema)
    check_size(len(source), param, limits)
    if source.count(b"{") + source.count(b"[") > limits.max_depth:
        count_values(schema, param, limits.max_depth)
    return source


def read_grammar(kind: Kind, value: Any, param: str, limits: Limits) -> Grammar:
    match kind:
        case "json" if isinstance(value, str):
            if not isinstance(schema := _parsed(value, param, limits), dict | bool):
                raise malformed(param, f"must hold a JSON Schema object; it holds {excerpt(schema)}.")
        case "json":
            schema_source(value, param, limits)
        case "json_object":
            if not (value := values.flag(value, param)):
                raise malformed(param, "must be true. For free text, leave it out.")
        case "regex":
            check_size(values.size_of(values.string(value, param)), param, limits)
            if "\0" in value:
                raise malformed(param, "holds a NUL character, at which the engines would cut it short.")
        case "grammar":
            check_size(values.size_of(values.string(value, param)), param, limits)
            if not value.strip():
                raise malformed(param, "is empty. Send an EBNF or Lark grammar.")
        case "choice":
            if not values.array(value, param):
                raise malformed(param, "is empty, which allows no reply. List at least one string.")
            if set(map(type, value)) != {str}:
                raise malformed(param, "must list only strings. Put numbers in quotes.")
            check_size(values.size_of("".join(value)), param, limits)
        case "structural_tag":
            value = _structural_tag(value, param, limits)
    return Grammar(kind, value, param)


def _parsed(text: str, param: str, limits: Limits) -> Any:
    check_size(values.size_of(text), param, limits)
    if not text.strip():
        raise malformed(param, "is an empty string. Send JSON, or leave the field out.")
    try:
        return parse_nested(text, param, limits.max_depth)[0]
    except ValueError as error:
        raise malformed(param, f"is a string that does not hold JSON. {error}.") from None


def _structural_tag(value: object, param: str, limits: Limits) -> str:
    tag = _parsed(value, param, limits) if isinstance(value, str) else value
    if not isinstance(tag, dict):
        raise malformed(param, f"must be a structural tag, which is a JSON object; got {excerpt(tag)}.")
    text = value if isinstance(value, str) else schema_source(tag, param, limits).decode()
    for name in ("structures", "triggers"):  # the older form, in which each structure is one tool
        if isinstance(items := tag.get(name), list) and len(items) > limits.max_tools:
            raise too_many(param, len(items), name, limits.max_tools, "max_tools")
    pending: list[Any] = [tag]
    while pending:
        node = pending.pop()
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            if isinstance(child, dict | list):
                pending.append(child)
            elif key in ("schema", "json_schema") and isinstance(child, str):
                with suppress(ValueError):  # then it is plain text, or the compile tier's to refuse
                    parse_nested(child, param, limits.max_depth)
    return text
