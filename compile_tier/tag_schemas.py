"""Finds the JSON schemas inside a structural tag."""

from collections.abc import Iterator
from typing import Any, NamedTuple

Json = dict[str, Any]


class Embedded(NamedTuple):
    node: Json  # the format that holds the schema
    pointer: str  # of the schema, in the tag
    begin: str | None  # the text that comes right before its JSON, if the tag fixes one


def root_format(tag: Json) -> Json:
    """A tag's format, with the older `structures` spelling read as the triggered tags that it stands for."""
    if "structures" not in tag:
        root: Json = tag["format"]
        return root
    tags = [
        {
            "type": "tag",
            "begin": each["begin"],
            "content": {
                "type": "json_schema",
                "json_schema": True if each.get("schema") is None else each["schema"],
            },
            "end": each["end"],
        }
        for each in tag["structures"]
    ]
    return {"type": "triggered_tags", "triggers": tag["triggers"], "tags": tags}


def formats(node: Any, pointer: str = "/format", begin: str | None = "") -> Iterator[Embedded]:
    """Every format at or under `node`."""
    if isinstance(node, list):
        for index, item in enumerate(node):
            yield from formats(item, f"{pointer}/{index}", None)
    elif isinstance(node, dict):
        yield Embedded(node, pointer, begin)
        own = node.get("begin")
        for key in ("content", "elements", "tags", "rules"):
            yield from formats(node.get(key), f"{pointer}/{key}", own if own and isinstance(own, str) else None)


def embedded_schemas(root: Json) -> Iterator[Embedded]:
    for node, pointer, begin in formats(root):
        if "json_schema" in node:
            yield Embedded(node, f"{pointer}/json_schema", begin if is_json(node) else None)


def is_json(node: Json) -> bool:
    """Whether a schema's value is written as JSON, and not in one of the XML styles."""
    return node.get("type") != "qwen_xml_parameter" and node.get("style", "json") == "json"
