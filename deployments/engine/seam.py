"""What a replica and its engine's process agree on."""

import os
import re
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from admission.errors import Reason, Refusal

BACKEND = "grammargate"
CALLER = "grammargate_caller"  # in `extra_args`, where the replica overwrites any that a client sent
_VARIABLE = "GRAMMARGATE_SEAM"
_REFUSAL = re.compile(r"\[grammargate:(\w+)\] (.*)", re.DOTALL)


class Seam(Struct, frozen=True):
    """Passed in the environment. vLLM's `additional_config` would change the key of its compile cache."""

    folder: str
    cache_bytes: int

    def export(self) -> None:
        os.environ[_VARIABLE] = msgspec.json.encode(self).decode()

    @classmethod
    def inherited(cls) -> Self:
        return msgspec.json.decode(os.environ[_VARIABLE], type=cls)

    @property
    def vocabulary_file(self) -> Path:
        return Path(self.folder, "vocabulary")


def as_engine_message(refusal: Refusal) -> str:
    """Only a message gets from the engine to its frontend, so the reason travels inside it."""
    return f"[grammargate:{refusal.reason.value}] {refusal.message}"


def from_engine_message(message: str) -> Refusal | None:
    found = _REFUSAL.search(message)
    return Refusal(Reason(found[1]), found[2]) if found else None
