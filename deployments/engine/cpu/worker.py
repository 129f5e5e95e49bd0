"""The worker that runs the real model on the CPU."""

import os
from dataclasses import dataclass, field
from typing import Any

import psutil
import torch
from vllm.utils.torch_utils import available_cpu_count, set_random_seed
from vllm.v1.outputs import LogprobsTensors, ModelRunnerOutput

from deployments.engine.cpu.attention import KVCache
from deployments.engine.cpu.contract import KernellessWorker
from deployments.engine.cpu.lora import Adapter
from deployments.engine.cpu.model import BatchedModel, Feed
from deployments.engine.cpu.sampler import Sampler
from deployments.engine.cpu.sequence import Bitmask, Sequence

DEFAULT_KV_CACHE_BYTES = 2 << 30


@dataclass(slots=True)
class _State:
    adapter: Adapter | None
    cache: KVCache = field(default_factory=KVCache)
    # One entry for each chunk of the prompt so far. They leave with the first token.
    prompt_logprobs: list[Any] = field(default_factory=list)
    prompt_token_scores: list[torch.Tensor] = field(default_factory=list)


class TransformersWorker(KernellessWorker):
    def load_model(self, **_: Any) -> None:
        if "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(max(1, available_cpu_count() - 1))  # one core is for the rest of the server
        set_random_seed(self.model_config.seed)
        self.model = BatchedModel.load(self.vllm_config)
        self.states: dict[str, _State] = {}
        self.logits: dict[str, torch.Tensor] = {}
        # A model that cannot run here fails now, not at the first request.
        self.model.run([Feed(KVCache(), [0, 0], [1]), Feed(KVCache(), [0], [0])])

    def determine_available_memory(self) -> int:
        default = max(DEFAULT_KV_CACHE_BYTES, self.kv_cache_bytes(self.model_config.max_model_len))
        ceiling = int(psutil.virtual_memory().total * (self.cache_config.gpu_memory_utilization or 1))
        return self.cache_config.kv_cache_memory_bytes or min(default, ceiling)

    def initialize_from_config(self, kv_cache_config: Any) -> None:
        self.sampler = Sampler(self.vllm_config)  # only now is the context length final

    def admit(self, sequence: Sequence) -> None:
        # With --language-model-only, the frontend lets through media tokens that have no embedding.
        last = self.vocab_size - 1
        sequence.tokens = [min(token, last) for token in sequence.tokens]
        self.states[sequence.id] = _State(sequence.lora and self.model.adapters.get(sequence.lora))
        self.sampler.add(sequence)

    def release(self, sequence: Sequence) -> None:
        del self.states[sequence.id]
        self.sampler.remove(sequence)

    def forward(self, batch: list[Sequence]) -> None:
        feeds = [self._feed(sequence) for sequence in batch]
        self.logits = {}
        for sequence, feed, logits in zip(batch, feeds, self.model.run(feeds), strict=True):
            if sequence.ready:
                self.logits[sequence.id], logits = logits[-1], logits[:-1]
            if len(logits):
                self._score_prompt(sequence, feed.positions[0], logits)

    def sample(self, ready: list[Sequence], masks: dict[str, Bitmask]) -> Any:
        logits = torch.stack([self.logits.pop(sequence.id) for sequence in ready])
        tokens, logprobs = self.sampler.sample(ready, logits, masks)
        output = ModelRunnerOutput([sequence.id for sequence in ready], [[token] for token in tokens], logprobs)
        for sequence in ready:
            state = self.states[sequence.id]
            if state.prompt_logprobs:
                output.prompt_logprobs_dict[sequence.id] = LogprobsTensors.cat(state.prompt_logprobs)
            if state.prompt_token_scores:
                output.prompt_token_id_logprobs_dict[sequence.id] = torch.cat(state.prompt_token_scores)
            state.prompt_logprobs, state.prompt_token_scores = [], []
        return output

    def add_lora(self, request: Any) -> bool:
        self.model.adapters.get(request)
        return True

    def remove_lora(self, lora_id: int) -> bool:
        return self.model.adapters.loaded.pop(lora_id, None) is not None

    def pin_lora(self, lora_id: int) -> bool:
        return lora_id in self.model.adapters.loaded  # none is ever evicted

    def list_loras(self) -> set[int]:
        return set(self.model.adapters.loaded)

    def _feed(self, sequence: Sequence) -> Feed:
        state, scored = self.states[sequence.id], sequence.scored_positions
        start, end = state.cache.length, sequence.computed
        positions = list(range(max(start, scored.start), min(end, scored.stop)))
        if sequence.ready:
            positions.append(end - 1)
        return Feed(state.cache, sequence.tokens[start:end], positions, state.adapter)

    def _score_prompt(self, sequence: Sequence, start: int, logits: torch.Tensor) -> None:
        state, params = self.states[sequence.id], sequence.params
        if params.prompt_logprobs is not None:
            following = sequence.tokens[start + 1 :][: len(logits)]
            state.prompt_logprobs.append(self.sampler.score(logits, following, params.prompt_logprobs))
        if params.prompt_logprob_token_ids is not None:
            tokens = params.prompt_logprob_token_ids[start - sequence.scored_positions.start :][: len(logits)]
            state.prompt_token_scores.append(self.sampler.score_tokens(logits, torch.tensor(tokens).long()))
