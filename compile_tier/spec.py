"""A grammar's identity: everything that decides how it is enforced."""

import hashlib
import re
from enum import StrEnum
from importlib.metadata import version
from typing import Self

import msgspec
from msgspec import Struct

from admission.limits import Limits
from admission.request import Whitespace

_VERSIONS = tuple(version(name) for name in ("grammargate", "xgrammar", "llguidance"))


class Kind(StrEnum):
    JSON = "json"
    REGEX = "regex"
    CHOICE = "choice"
    EBNF = "ebnf"
    LARK = "lark"
    TAG = "structural_tag"


class Budget(Struct, frozen=True, array_like=True):
    """The part of a tenant's limits that travels with its grammars."""

    compile_seconds: float
    compile_memory_bytes: int
    max_artifact_bytes: int
    mask_seconds: float
    check_seconds: float

    @classmethod
    def of(cls, limits: Limits) -> Self:
        return cls(
            limits.compile_seconds,
            int(limits.compile_memory_bytes),
            int(limits.max_artifact_bytes),
            limits.mask_seconds,
            limits.check_seconds,
        )


class Spec(Struct, frozen=True):
    kind: Kind
    source: str  # JSON text for a schema, a choice or a tag; keys stay unsorted, as their order is the output's
    vocabulary: str  # its digest: XGrammar loads another vocabulary's artifact without complaint
    budget: Budget  # so that a refusal under one tenant's limits does not bind a tenant with higher ones
    whitespace: Whitespace = Whitespace.SPACED
    closed: bool = True
    from_tools: bool = False  # the finish check can then rely on vLLM's parser to find each schema's text
    disabled_engine: str | None = None  # when the operator has chosen the other as vLLM's backend

    def key(self) -> str:
        return hashlib.sha256(msgspec.msgpack.encode((_VERSIONS, self))).hexdigest()


class Caller(Struct, frozen=True, array_like=True):
    """Who pays for a piece of work. The connection tells apart callers who share a key."""

    tenant: str
    weight: float = 1.0
    connection: str = ""


def grammar_kind(source: str) -> Kind:
    """EBNF starts with a `::=` rule. Looking for one anywhere would misread a Lark grammar that quotes it."""
    for line in source.splitlines():
        if line.strip() and not line.lstrip().startswith(("#", "//")):
            return Kind.EBNF if re.match(r"\s*[\w.-]+\s*(\[[^\]]*\]\s*)?(::=|$)", line) else Kind.LARK
    return Kind.EBNF
