"""A simulated GPU, for benchmarks and fast tests. It needs no weights."""

import os
import time
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from vllm.v1.outputs import AsyncModelRunnerOutput, DraftTokenIds, LogprobsTensors, ModelRunnerOutput

from deployments.engine.cpu.contract import KernellessWorker
from deployments.engine.cpu.picker import Picker
from deployments.engine.cpu.sequence import Bitmask, Sequence

KV_CACHE_TOKENS = 1 << 19


class PacedWorker(KernellessWorker):
    """A step takes STEP_MS milliseconds and little CPU, and picks a random allowed token."""

    def load_model(self, **_: Any) -> None:
        self.step_s = float(os.environ.get("STEP_MS", "10")) / 1000
        self.done_at = 0.0
        self.pickers: dict[str, Picker] = {}
        self.loras: set[int] = set()

    def determine_available_memory(self) -> int:
        default = self.kv_cache_bytes(max(KV_CACHE_TOKENS, self.model_config.max_model_len))
        return self.cache_config.kv_cache_memory_bytes or default

    def admit(self, sequence: Sequence) -> None:
        self.pickers[sequence.id] = Picker(sequence, self.vocab_size)

    def release(self, sequence: Sequence) -> None:
        del self.pickers[sequence.id]

    def forward(self, batch: list[Sequence]) -> None:
        # As on a GPU, a step that is scheduled ahead starts when the one before it ends.
        self.done_at = max(self.done_at, time.monotonic()) + self.step_s

    def sample_tokens(self, grammars: Any) -> Any:
        output = super().sample_tokens(grammars)
        if self.speculative_config is not None:
            for id, tokens in zip(output.req_ids, output.sampled_token_ids, strict=True):
                sequence = self.sequences[id]
                count = self.speculative_config.num_speculative_tokens if tokens else 0
                sequence.drafts = self.pickers[id].draft(len(sequence.tokens), count)
        return _Pending(output, self.done_at)

    def sample(self, ready: list[Sequence], masks: dict[str, Bitmask]) -> Any:
        tokens = [self._verify(sequence, masks.get(sequence.id)) for sequence in ready]
        output = ModelRunnerOutput([sequence.id for sequence in ready], tokens)
        if any(sequence.params.num_logprobs is not None for sequence in ready):
            output.logprobs = self._logprobs(ready, tokens)
        for sequence in ready:
            if not sequence.generated and sequence.scored_positions:
                self._score_prompt(sequence, output)
        return output

    def take_draft_token_ids(self) -> Any:
        # All of them, since a request may sit out some steps. Copies, since the scheduler edits them.
        drafts = {id: list(sequence.drafts) for id, sequence in self.sequences.items() if sequence.drafts}
        return DraftTokenIds(list(drafts), list(drafts.values()))

    def add_lora(self, request: Any) -> bool:
        self.loras.add(request.lora_int_id)
        return True

    def remove_lora(self, lora_id: int) -> bool:
        known = lora_id in self.loras
        self.loras.discard(lora_id)
        return known

    def pin_lora(self, lora_id: int) -> bool:
        return lora_id in self.loras

    def list_loras(self) -> set[int]:
        return set(self.loras)

    def _verify(self, sequence: Sequence, masks: Bitmask | None) -> list[int]:
        """The drafts that match what would have been picked anyway, and one more token."""
        picker, tokens = self.pickers[sequence.id], list[int]()
        for row, draft in enumerate((*sequence.drafts, None)):
            tokens.append(picker.pick(len(sequence.tokens) + row, None if masks is None else masks[row]))
            if tokens[-1] != draft:
                break
        return tokens

    def _logprobs(self, ready: list[Sequence], tokens: list[list[int]]) -> Any:
        top = max(self._width(sequence.params.num_logprobs) for sequence in ready)
        table = self._made_up([token for sampled in tokens for token in sampled], top)
        starts = [0, *accumulate(map(len, tokens))]
        for sequence, start, sampled in zip(ready, starts, tokens, strict=False):
            if named := sequence.params.logprob_token_ids:
                table.logprob_token_ids[start : start + len(sampled), 1 : len(named) + 1] = torch.tensor(named)
        return table.tolists(starts)

    def _score_prompt(self, sequence: Sequence, output: Any) -> None:
        params, scored = sequence.params, sequence.scored_positions
        if params.prompt_logprobs is not None:
            following = sequence.tokens[scored.start + 1 : scored.stop + 1]
            top = self._width(params.prompt_logprobs)
            output.prompt_logprobs_dict[sequence.id] = self._made_up(following, top)
        if params.prompt_logprob_token_ids is not None:
            scores = np.where(params.prompt_logprob_token_ids < 0, -np.inf, -np.log(self.vocab_size))
            output.prompt_token_id_logprobs_dict[sequence.id] = torch.from_numpy(scores).float()

    def _width(self, asked: int | None) -> int:
        return int(self.vocab_size if asked == -1 else min(asked or 0, self.vocab_size))

    def _made_up(self, tokens: list[int], top: int) -> Any:
        """Each token has probability 1/2, and the tokens after it in the vocabulary 1/4, 1/8 and so on."""
        offsets = torch.tensor([0, *range(top)])
        ids = (torch.tensor(tokens)[:, None] + offsets) % self.vocab_size
        logprobs = ((offsets + 1) * np.log(0.5)).repeat(len(tokens), 1)
        return LogprobsTensors(ids, logprobs, torch.ones(len(tokens), dtype=torch.int64))


class _Pending(AsyncModelRunnerOutput):
    """Waits only when it is read, so that the async scheduler's work overlaps the step."""

    def __init__(self, output: Any, done_at: float) -> None:
        self.output, self.done_at = output, done_at

    def get_output(self) -> Any:
        time.sleep(max(0.0, self.done_at - time.monotonic()))
        return self.output

    def get_kv_connector_output(self) -> None:
        return None
