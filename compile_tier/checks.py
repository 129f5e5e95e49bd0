"""The jobs of a finish-check worker. A hostile schema can make any of them slow, so they are killable."""

import json
from collections.abc import Iterator
from functools import lru_cache

from compile_tier.schemas.validator import Validator, Violation
from compile_tier.tag_schemas import embedded_schemas, root_format


@lru_cache(maxsize=256)  # in bytes, the pool bounds it: a worker that has grown is replaced
def _validator(schema: str | bytes) -> Validator:
    return Validator(json.loads(schema))


def check_json(schema: str | bytes, text: str) -> Violation | None:
    return _validator(schema).check(text)


def check_tag(tag: str, text: str) -> Violation | None:
    """Checks each JSON value that follows a tag's `begin` text against that tag's schema."""
    schemas: dict[str, list[str]] = {}
    for node, _, begin in embedded_schemas(root_format(json.loads(tag))):
        if begin is not None:
            schemas.setdefault(begin, []).append(json.dumps(node["json_schema"]))
    for begin, value in _values(text, list(schemas)):
        violations = [check_json(schema, value) for schema in schemas[begin]]
        if all(violations):
            return violations[0]
    return None


def _values(text: str, begins: list[str]) -> Iterator[tuple[str, str]]:
    if begins == [""]:  # the whole tag is one schema
        yield "", text
        return
    at = 0
    while found := [(index, -len(each), each) for each in begins if (index := text.find(each, at)) >= 0]:
        index, _, begin = min(found)
        start = len(text) - len(text[index + len(begin) :].lstrip())
        try:
            at = json.JSONDecoder().raw_decode(text, start)[1]
        except ValueError:
            at = start  # free text that only looks like the tag: inside it, the masks allow only JSON
        else:
            yield begin, text[start:at]
