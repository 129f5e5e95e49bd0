"""Every limit, with its default and what it guards. docs/limits.md is made from this model."""

from typing import Annotated

from pydantic import BaseModel, ByteSize, ConfigDict, Field

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

Size = Annotated[ByteSize, Field(gt=0)]
Count = Annotated[int, Field(gt=0)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Limits(BaseModel):
    """What one request, or one tenant, may ask for. A tenant can override each."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    max_body_bytes: Size = ByteSize(16 * MIB)
    """A request's body."""
    max_grammar_bytes: Size = ByteSize(MIB)
    """A grammar's source in UTF-8, of any kind; for tools, all their parameters together."""
    max_depth: Count = 128
    """Levels of JSON nesting in a schema, a structural tag or any other field."""
    max_concurrent_requests: Count = 1024
    """A tenant's open requests, over all ingress replicas."""
    compile_seconds: Seconds = 5.0
    """CPU time of one compile job, at which its process is killed."""
    compile_memory_bytes: Size = ByteSize(2 * GIB)
    """Memory that one compile job may add to its process."""
    max_artifact_bytes: Size = ByteSize(8 * MIB)
    """A precompiled grammar, uncompressed. A larger one is shipped as a vetted source."""
    mask_seconds: Seconds = 0.05
    """CPU time of one request's grammar in one decode step, at which the request is ended."""
    check_seconds: Seconds = 1.0
    """CPU time to check one finished reply against its schema."""
