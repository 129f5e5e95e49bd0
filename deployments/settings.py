"""The settings file: the admission policy, and the size of each tier."""

import shlex
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ByteSize, Field, model_validator

from admission.limits import GIB, MIB, Count, Size
from admission.policy import STRICT, Policy


def _words(flags: object) -> object:
    if isinstance(flags, list):  # YAML reads the value in [--max-logprobs, 5] as a number
        return [str(flag) if isinstance(flag, int | float) else flag for flag in flags]
    return shlex.split(flags) if isinstance(flags, str) else flags


class Replicas(BaseModel):
    model_config = STRICT

    min: Count = 1
    max: Count = 1

    @model_validator(mode="before")
    @classmethod
    def _fill(cls, given: object) -> object:
        if isinstance(given, dict):
            return {"max": given.get("min", 1), **given}
        return given if isinstance(given, cls) else {"min": given, "max": given}

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError("min is greater than max")
        return self


class ModelSettings(BaseModel):
    model_config = STRICT

    flags: Annotated[list[str], BeforeValidator(_words), Field(repr=False)] = []
    """What would follow `vllm serve`, the model included."""
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+$")] | None = None
    """Its deployment is `model-NAME`, or else `model`, `model-2` and so on."""
    replicas: Replicas = Replicas()
    gpu: bool | None = None
    """Unset, it uses GPUs if the cluster has any."""
    target_sequences: Count = 128
    """The decoding sequences per replica that the autoscaler aims at."""
    max_sequences: Count = 4096
    """Running and queued in one replica, past which requests get a 503."""
    max_chunk_tokens: Count = 8
    """The most tokens that a replica whose CPU is busy holds back to send in one chunk."""
    store_bytes: Size = ByteSize(256 * MIB)
    """Programs that one replica holds as files in shared memory."""
    engine_bytes: Size = ByteSize(512 * MIB)
    """Programs that one engine keeps loaded."""


class CacheSize(BaseModel):
    model_config = STRICT

    max_bytes: Size = ByteSize(GIB)
    """Over all shards."""


class CacheSettings(CacheSize):
    shards: Count = 2


class Settings(Policy):
    models: list[ModelSettings] = Field(default_factory=list)
    ingress_replicas: Count = 1
    compile_replicas: Replicas = Replicas(min=1, max=4)
    compile_cpus: Annotated[float, Field(ge=0)] = 1.0
    """What each compile actor reserves on a cluster."""
    cache: CacheSettings = CacheSettings()
    cpu_node_labels: dict[str, str] = Field(default_factory=dict)
    """A Ray label selector for the nodes that take the ingress, compile and cache tiers."""

    def policy(self) -> Policy:
        return Policy.model_validate(self.model_dump(mode="json", include=set(Policy.model_fields)))
