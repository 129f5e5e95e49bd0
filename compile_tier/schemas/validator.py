"""The finish check: a reply's text against the caller's schema."""

import json
from typing import Any

import jsonschema_rs
from msgspec import Struct


class Violation(Struct, frozen=True):
    pointer: str
    keyword: str
    message: str


class Validator:
    def __init__(self, source: dict[str, Any] | bool) -> None:
        self._validator = jsonschema_rs.validator_for(source, validate_formats=True, offline=True)

    def check(self, text: str) -> Violation | None:
        try:
            self._validator.validate(json.loads(text))
        except jsonschema_rs.ValidationError as error:
            pointer = "".join(f"/{step}" for step in error.instance_path)
            return Violation(pointer, str(error.schema_path[-1:]), error.message[:200])
        except ValueError:
            return Violation("", "json", "the text is not JSON")
        return None
