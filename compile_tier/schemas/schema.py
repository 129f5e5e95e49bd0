"""A caller's schema, in the form that suits each engine."""

import json
from functools import cached_property
from typing import Any

from admission.request import Whitespace
from compile_tier.schemas import for_llguidance, for_xgrammar
from compile_tier.schemas.document import read
from compile_tier.schemas.language import Language
from compile_tier.schemas.lark import with_gaps
from compile_tier.schemas.writer import Written, write

__all__ = ["Schema", "Written"]


class Schema:
    """Refuses a schema that is malformed, that no value obeys, or that refers to what it does not hold.

    With `closed`, an object that lists its properties and is silent on others gets only those.
    """

    def __init__(self, source: dict[str, Any] | bool, *, closed: bool, whitespace: Whitespace) -> None:
        self._language = Language(read(source), closed)
        self._whitespace = whitespace
        self.xgrammar_options = for_xgrammar.options(whitespace)

    @cached_property
    def llguidance(self) -> Written:
        form = write(self._language, for_llguidance.LLGuidance(self._language))
        return Written(form.schema | {"x-guidance": for_llguidance.options(self._whitespace)}, form.unchecked)

    @cached_property
    def lark(self) -> str:
        """The llguidance form as the body of a Lark rule."""
        schema = self.llguidance.schema
        return (self._whitespace is Whitespace.FREE and with_gaps(schema)) or f"%json {json.dumps(schema)}"

    @property
    def xgrammar(self) -> Written:
        return self._xgrammar[0]

    @property
    def xgrammar_suits(self) -> bool:
        """Whether XGrammar's masks are as tight as llguidance's, and admit every valid text that those do."""
        form, dialect = self._xgrammar
        return not dialect.differs and set(form.unchecked) <= set(self.llguidance.unchecked)

    @property
    def patterns(self) -> tuple[str, ...]:
        """The caller's regexes that the XGrammar form holds."""
        return tuple(self._xgrammar[1].patterns)

    @cached_property
    def _xgrammar(self) -> tuple[Written, for_xgrammar.XGrammar]:
        dialect = for_xgrammar.XGrammar(self._language.closed)
        return write(self._language, dialect), dialect
