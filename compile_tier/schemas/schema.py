"""A caller's schema, in the form that suits each engine."""

from typing import Any

from msgspec import Struct

from admission.errors import Reason, Refusal
from admission.request import Whitespace
from compile_tier.schemas.validator import Validator


class Unchecked(Struct, frozen=True):
    pointer: str
    keyword: str


class Form(Struct, frozen=True):
    schema: dict[str, Any]
    unchecked: tuple[Unchecked, ...]


class Schema:
    def __init__(self, source: dict[str, Any] | bool, *, closed: bool, whitespace: Whitespace) -> None:
        try:
            Validator(source)
        except ValueError as error:
            raise Refusal(Reason.GRAMMAR_INVALID, str(error)[:200]) from None
        body = source if isinstance(source, dict) else {}
        comma, colon = (", ", ": ") if whitespace is Whitespace.SPACED else (",", ":")
        options = {"item_separator": comma, "key_separator": colon, "whitespace_flexible": False}
        self.llguidance = Form(body | {"x-guidance": options | {"lenient": True}}, ())
        self.xgrammar = Form(body, ())
        self.xgrammar_options: dict[str, Any] = {"any_whitespace": False, "separators": (comma, colon)}
        self.xgrammar_suits = True
        self.patterns: tuple[str, ...] = ()
