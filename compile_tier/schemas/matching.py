"""The one way in which jsonschema-rs is set up: offline, with formats asserted."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jsonschema_rs

from compile_tier.schemas.regex import parse, write

_REGEXES = jsonschema_rs.FancyRegexOptions(size_limit=64 << 20)


def build(schema: dict[str, Any] | bool) -> jsonschema_rs.Validator:
    return jsonschema_rs.Draft202012Validator(schema, validate_formats=True, offline=True, pattern_options=_REGEXES)


@lru_cache(256)
def searcher(source: str) -> Callable[[str], bool]:
    return build({"pattern": source}).is_valid


@lru_cache(1024)
def strict_pattern(source: str) -> str:
    """The pattern in a spelling that jsonschema-rs takes. Raises ValueError if there is none.

    Browsers and Python read `[\\w-.]` or a bare `{`, so real schemas hold them.
    """
    try:
        searcher(source)
    except ValueError:
        source = write(parse(source))
        searcher(source)
    return source
