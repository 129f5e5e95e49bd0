"""What the rest of the application needs from a `vllm serve` command line, in values that need no vLLM."""

from typing import Any

from msgspec import Struct


class HttpFlags(Struct, frozen=True):
    """The frontend flags that the ingress honours in vLLM's place."""

    cors: dict[str, Any]
    middleware: list[str]
    access_log: bool
    unlogged_paths: list[str]


class Flags(Struct, frozen=True):
    model: str
    namespace: bytes  # pickled, for the model replica, without the keys
    api_keys: list[str]
    gpus: int
    spans_nodes: bool  # vLLM's workers are Ray actors, not the replica's child processes
    http: HttpFlags
    listener: dict[str, Any]  # uvicorn's settings
    listener_flags: list[str]  # those of them that were given
