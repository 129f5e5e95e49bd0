"""Every limit, with its default and what it guards. docs/limits.md is made from this model."""

import re
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

# The GPU sampler's fixed buffers. vLLM's frontend does not check them all, and its worker raises.
ENGINE_BUFFER = "the engine's buffer"  # what a refusal calls each
MAX_STOP_TOKEN_IDS = 128
MAX_ALLOWED_TOKEN_IDS = 1024
MAX_LOGIT_BIAS_TOKENS = 1024
MAX_LOGPROB_TOKEN_IDS = 256


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):  # YAML reads `off` and `yes` so, and pydantic would make them 0 and 1
        raise ValueError("write a number, not true or false")
    return value


def _whole_size(value: object) -> object:
    # ByteSize stops at the first character that it does not know, and so reads "16,000" as 16.
    if not isinstance(value, int | float) and not re.fullmatch(r"(?i)\s*(\d+|\d*\.?\d+\s*([kmgt]i?)?b)\s*", str(value)):
        raise ValueError("write a number of bytes, or a size such as 16KiB or 1.5 MiB")
    return _not_a_flag(value)


Size = Annotated[ByteSize, Field(gt=0), BeforeValidator(_whole_size)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_not_a_flag)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_not_a_flag)]


class Limits(BaseModel):
    """What one request, or one tenant, may ask for. A tenant can override each."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    max_body_bytes: Size = ByteSize(16 * MIB)
    """A request's body."""
    max_grammar_bytes: Size = ByteSize(MIB)
    """A grammar's source in UTF-8, of any kind; for tools, all their parameters together."""
    max_depth: Annotated[Count, Field(le=240)] = 128  # pydantic, and so vLLM, stops at 255
    """Levels of JSON nesting in a schema, a structural tag or any other field."""
    max_json_values: Count = 250_000
    """JSON values in a body, which vLLM reads on its event loop. One model length of token ids is free."""
    max_messages: Count = 4096
    """Messages or input items; in a batch, of all conversations together."""
    max_content_parts: Count = 8192
    """Content parts, tool calls and other list entries inside all messages together; likewise in `tools`."""
    max_item_parts: Count = 512
    """Those inside one input item of `/v1/responses`, where vLLM's validation costs the most."""
    max_message_keys: Count = 50_000
    """Object keys in all messages together, outside schemas and calls' arguments; likewise in `tools`."""
    max_tools: Count = 512
    """Tools, with those in namespaces and those that messages add."""
    max_tools_bytes: Size = ByteSize(2 * MIB)
    """The `tools` field as compact JSON, with names and descriptions."""
    max_template_bytes: Size = ByteSize(MIB)
    """Each of `chat_template`, `chat_template_kwargs` and `documents`."""
    max_option_bytes: Size = ByteSize(64 * KIB)
    """Any other object that is passed on whole, such as `metadata` or `vllm_xargs`."""
    max_name_bytes: Size = ByteSize(KIB)
    """A name or an id, such as a tool's name, `request_id`, `user` or a forwarded header."""
    max_stop_bytes: Size = ByteSize(KIB)
    """One stop string or bad word."""
    max_n: Count = 128
    """Samples of one prompt."""
    max_sequences: Count = 1024
    """Prompts times `n`."""
    max_logprob_entries: Count = 4_000_000
    """Log probabilities that a reply that is not streamed could hold: sequences x tokens x alternatives."""
    max_logprobs_at_once: Count = 500_000
    """Those that one reply or chunk does hold. Outside completions, a generated token's count ten times."""
    max_repeated_bytes: Size = ByteSize(32 * MIB)
    """Bytes that a request has copied: a prompt echoed `n` times, or a batch's shared fields."""
    max_repetition_window: Count = 1024
    """`max_pattern_size` x `min_count` in `repetition_detection`, which the scheduler scans each step."""
    max_examples: Count = 64
    """Example texts in one grammar check."""
    max_example_bytes: Size = ByteSize(MIB)
    """Those texts together."""
    max_concurrent_requests: Count = 1024
    """A tenant's open requests, over all ingress replicas."""
    compile_seconds: Seconds = 5.0
    """CPU time of one compile job, at which its process is killed."""
    compile_memory_bytes: Size = ByteSize(2 * GIB)
    """Memory that one compile job may add to its process."""
    max_artifact_bytes: Size = ByteSize(8 * MIB)
    """A precompiled grammar, uncompressed. A larger one runs from its vetted source."""
    mask_seconds: Seconds = 0.05
    """CPU time of one request's grammar in one decode step, at which the request is ended."""
    check_seconds: Seconds = 1.0
    """CPU time to check one finished reply against its schema."""
