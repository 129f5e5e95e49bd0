"""A compile job's result: how an engine is to enforce one grammar."""

import hashlib
from enum import StrEnum
from typing import Any, Self

import msgspec
from msgspec import Struct

from compile_tier.spec import Kind


class Path(StrEnum):
    """A way to run a grammar, from the most to the least preferred."""

    ARTIFACT = "xgrammar_artifact"  # precompiled: the engine only loads it
    SOURCE = "xgrammar_source"  # too big to ship compiled: the engine compiles a vetted source
    LLGUIDANCE = "llguidance"

    @property
    def engine(self) -> str:
        return "llguidance" if self is Path.LLGUIDANCE else "xgrammar"


class Form(Struct, frozen=True):
    """A grammar, written as one engine's input."""

    kind: Kind
    text: str
    options: dict[str, Any] = {}
    unchecked: tuple[tuple[str, str], ...] = ()  # (pointer, keyword) for each one left to the finish check


class Program(Struct, frozen=True):
    """Something that a compile worker has survived and that an engine can load."""

    path: Path
    form: Form  # its text is empty for an artifact
    artifact: bytes  # zstd
    memory_bytes: int  # once loaded
    compile_ms: float
    mask_ms: float  # the slowest mask in the trial
    open_ended: bool = False  # the caller wrote rules, so no trial can bound its masks' cost
    load_ms: float = 0.0  # an estimate
    string_rules: tuple[int, ...] = ()  # see grammars/free_strings.py


class Plan(Struct, frozen=True):
    """Settled, its first program is the one to run. A draft only has llguidance's, if that."""

    key: str
    programs: tuple[Program, ...]
    settled: bool


class Sealed(Struct, frozen=True):
    """A plan as it is stored and sent."""

    blob: bytes
    digest: str

    @classmethod
    def of(cls, plan: Plan) -> Self:
        blob = msgspec.msgpack.encode(plan)
        return cls(blob, hashlib.sha256(blob).hexdigest())

    def open(self, key: str) -> Plan | None:
        """The plan, unless it is corrupt or was made for another key."""
        if hashlib.sha256(self.blob).hexdigest() != self.digest:
            return None
        plan = msgspec.msgpack.decode(self.blob, type=Plan)
        return plan if plan.key == key else None
