"""A model's token tables, as its engine exports them for the compile pool."""

import hashlib

import msgspec
from msgspec import Struct


class Vocabulary(Struct, frozen=True):
    plain: str  # XGrammar's serialized table with no special tokens
    full: str  # the one with them, for structural tags and Lark
    special_ids: tuple[int, ...]
    eos_id: int

    def digest(self) -> str:
        return hashlib.sha256(msgspec.msgpack.encode(self)).hexdigest()
