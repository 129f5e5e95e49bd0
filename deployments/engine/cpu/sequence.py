"""What a worker knows about the requests in a step."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bitmask = NDArray[np.int32]
"""One bit a token, set where the token is allowed."""


@dataclass(eq=False, slots=True)
class Sequence:
    """A request from its admission to its end or preemption. A preempted one returns as a new sequence."""

    id: str
    params: Any
    """vLLM's `SamplingParams`."""
    tokens: list[int]
    """The prompt and everything sampled since."""
    prompt_length: int
    computed: int = 0
    lora: Any = None
    """vLLM's `LoRARequest`."""
    drafts: list[int] = field(default_factory=list)

    @property
    def generated(self) -> int:
        return len(self.tokens) - self.prompt_length

    @property
    def ready(self) -> bool:
        """Whether the next token can be sampled, which it cannot in the middle of a chunked prompt."""
        return self.computed >= len(self.tokens)

    @property
    def scored_positions(self) -> range:
        """The prompt positions whose logits the caller asked about. A resumed request has had its answer."""
        asked = self.params.prompt_logprobs is not None or self.params.prompt_logprob_token_ids is not None
        if not asked or self.generated:
            return range(0)
        return range(self.params.prompt_logprob_start or 0, self.prompt_length - 1)
