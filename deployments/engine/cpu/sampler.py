"""vLLM's CPU sampler, with plain torch in place of its compiled kernels."""

import copy
from typing import Any

import numpy as np
import torch
from vllm.v1.outputs import LogprobsTensors
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch
from vllm.v1.worker.cpu.logprob import compute_topk_scores
from vllm.v1.worker.cpu.sampler import CPUSampler
from vllm.v1.worker.cpu.states import CPURequestState

from deployments.engine.cpu.logits import add_bias, apply_bitmask, draw, forbid_stopping, keep_only
from deployments.engine.cpu.sequence import Bitmask, Sequence

# Past these a repetition penalty changes no choice, and would overflow float32.
PENALTY_RANGE = 1e-15, 1e15


class Sampler:
    def __init__(self, vllm_config: Any) -> None:
        model, slots = vllm_config.model_config, vllm_config.scheduler_config.max_num_seqs
        self._vocab_size: int = model.get_vocab_size()
        self._mode: str = model.logprobs_mode
        self._never: list[int] = model.masked_token_ids or []
        cpu = torch.device("cpu")
        self._requests = CPURequestState(slots, model.max_model_len + 1, 0, self._vocab_size, cpu)
        self._stock = CPUSampler(vllm_config, slots, self._vocab_size, cpu, self._requests, self._mode)
        del self._stock.logits_processors[0]  # a kernel, whose work `_restrict` does

    def add(self, sequence: Sequence) -> None:
        params = copy.copy(sequence.params)
        params.repetition_penalty = float(np.clip(params.repetition_penalty, *PENALTY_RANGE))
        # The frontend checks bad words against the tokenizer, which may know more tokens than the model.
        words = params.bad_words_token_ids or ()
        params._bad_words_token_ids = [word for word in words if word[-1] < self._vocab_size]
        self._requests.add_request(sequence.id, sequence.prompt_length, sequence.tokens, 0, 0)
        self._stock.add_request(self._requests.req_id_to_index[sequence.id], params)

    def remove(self, sequence: Sequence) -> None:
        self._requests.remove_request(sequence.id)

    # vLLM's helpers are marked for torch.compile, which needs a C++ compiler and stalls the first request.
    @torch.compiler.set_stance("force_eager")  # type: ignore[untyped-decorator]
    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def sample(
        self, sequences: list[Sequence], logits: torch.Tensor, masks: dict[str, Bitmask]
    ) -> tuple[list[int], Any]:
        """The next token of each sequence, and `LogprobsLists` if any of them asked for logprobs."""
        slots = np.array([self._requests.req_id_to_index[sequence.id] for sequence in sequences])
        logits[:, self._never] = -torch.inf
        for sequence, row in zip(sequences, logits, strict=True):
            if sequence.id in masks:
                apply_bitmask(row, masks[sequence.id][0])

        processed = self._process(sequences, slots, logits.clone())
        tokens = [self._choose(*request) for request in zip(sequences, slots.tolist(), processed, strict=True)]
        for sequence, slot, token in zip(sequences, slots, tokens, strict=True):
            self._requests.all_token_ids[slot, len(sequence.tokens)] = token
            self._requests.total_len[slot] = len(sequence.tokens) + 1
        return tokens, self._logprobs(processed if "processed" in self._mode else logits, slots, tokens)

    @torch.compiler.set_stance("force_eager")  # type: ignore[untyped-decorator]
    def score(self, logits: torch.Tensor, tokens: list[int], top: int, **options: Any) -> Any:
        """`LogprobsTensors` with each row's given token and its `top` likeliest, or all of them for -1."""
        top = self._vocab_size if top == -1 else min(top, self._vocab_size)
        ids, scores, ranks, *_ = compute_topk_scores(
            logits, top, torch.tensor(tokens), logits_mode="logits" in self._mode, **options
        )
        # A row with every token masked has no distribution.
        return LogprobsTensors(ids, scores.masked_fill(scores.isnan(), -torch.inf), ranks)

    def score_tokens(self, logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        """The scores of each row's `tokens`, which -1 pads."""
        scores = logits if "logits" in self._mode else logits.log_softmax(dim=1)
        return scores.gather(1, tokens.clamp(min=0)).masked_fill(tokens < 0, -torch.inf)

    def _process(self, sequences: list[Sequence], slots: Any, logits: torch.Tensor) -> torch.Tensor:
        """Applies everything up to min_p, in the order that vLLM does on a GPU."""
        for sequence, row in zip(sequences, logits, strict=True):
            _restrict(sequence, row)
        lengths = torch.tensor([len(sequence.tokens) for sequence in sequences])
        logits = self._stock.apply_sampling_params(
            logits,
            expanded_idx_mapping=torch.from_numpy(slots),
            idx_mapping=torch.from_numpy(slots),
            idx_mapping_np=slots,
            pos=lengths - 1,
            input_ids=torch.tensor([sequence.tokens[-1] for sequence in sequences]),
            expanded_local_pos=torch.zeros_like(lengths),
            seq_lens_upper_bound_np=lengths.numpy(),
            skip_top_k_top_p=True,
        )
        return logits.nan_to_num_(nan=-torch.inf, neginf=-torch.inf)

    def _choose(self, sequence: Sequence, slot: int, logits: torch.Tensor) -> int:
        params = sequence.params
        if params.temperature < 1e-5:
            return int(logits.argmax())
        # Row by row, so that one request's top_p does not make the whole batch sort its vocabulary.
        top_k = torch.tensor([params.top_k]) if 0 < params.top_k < self._vocab_size else None
        top_p = torch.tensor([params.top_p]) if params.top_p < 1 else None
        apply_top_k_top_p_pytorch(logits[None], top_k, top_p, allow_cpu_sync=True)
        return draw(logits, int(self._stock.sampling_states.seeds_np[slot]), len(sequence.tokens))

    def _logprobs(self, logits: torch.Tensor, slots: Any, tokens: list[int]) -> Any:
        if (widths := self._stock.get_logprobs_dims(slots)) is None:
            return None
        named = self._stock.logprob_token_ids_state
        return self.score(
            logits,
            tokens,
            top=widths[0],
            num_per_req_token_ids=named.num_token_ids,
            per_req_token_ids=named.token_ids,
            expanded_idx_mapping=torch.from_numpy(slots),
            max_per_req_token_ids=widths[1],
        ).tolists()


def _restrict(sequence: Sequence, logits: torch.Tensor) -> None:
    params = sequence.params
    if params.allowed_token_ids:
        keep_only(logits, params.allowed_token_ids)
    if params.logit_bias:
        add_bias(logits, params.logit_bias)
    if sequence.generated < params.min_tokens:
        forbid_stopping(logits, params.all_stop_token_ids, unless_forced=params.structured_outputs is not None)
