"""How a replica hands a program to its engine: a content-addressed file, and a handle that names it."""

import hashlib
import pathlib
from typing import Self

import msgspec
from msgspec import Struct

from admission.errors import Reason, Refusal
from compile_tier.plan import Path, Program
from compile_tier.spec import Budget, Caller


class Handle(Struct, frozen=True, array_like=True):
    """Takes the grammar's place in a request. Only the replica writes one: it swaps every client's grammar."""

    file: str
    path: Path
    exact: bool
    open_ended: bool
    load_ms: float
    caller: Caller
    mask_seconds: float

    @classmethod
    def of(cls, file: str, program: Program, caller: Caller, budget: Budget) -> Self:
        exact = not program.form.unchecked
        return cls(file, program.path, exact, program.open_ended, program.load_ms, caller, budget.mask_seconds)


def write_program(folder: pathlib.Path, key: str, program: Program) -> tuple[str, int]:
    """The file's name and size. The key is in the content, so no two plans share a file."""
    content = msgspec.msgpack.encode((key, program))
    name = hashlib.sha256(content).hexdigest()
    partial = folder / "partial"
    partial.write_bytes(content)
    partial.replace(folder / name)
    return name, len(content)


def read_program(folder: pathlib.Path, name: str) -> Program:
    try:
        content = (folder / name).read_bytes()
    except OSError:
        content = b""
    if hashlib.sha256(content).hexdigest() != name:
        raise Refusal(Reason.UNAVAILABLE, "The grammar's compiled file is missing or corrupt. Retry shortly.")
    return msgspec.msgpack.decode(content, type=tuple[str, Program])[1]
