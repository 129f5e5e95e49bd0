"""The engine's side of a worker, shared by the real model and the simulated GPU."""

from typing import Any

from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

from deployments.engine.cpu.sequence import Bitmask, Sequence


class KernellessWorker(WorkerBase):
    """Tracks requests from step to step. Subclasses supply `admit`, `release`, `forward` and `sample`.

    The engine alternates `execute_model` and `sample_tokens`, and fills grammar masks in between. The async
    scheduler plans a step before it has seen the last one's tokens, so the worker keeps its own record.
    """

    def admit(self, sequence: Sequence) -> None:
        raise NotImplementedError

    def release(self, sequence: Sequence) -> None:
        raise NotImplementedError

    def forward(self, batch: list[Sequence]) -> None:
        """Brings each sequence up to its `computed` tokens."""
        raise NotImplementedError

    def sample(self, ready: list[Sequence], masks: dict[str, Bitmask]) -> Any:
        """A `ModelRunnerOutput` for `ready`. A request's masks have a row for each position to sample."""
        raise NotImplementedError

    def init_device(self) -> None:
        self.sequences: dict[str, Sequence] = {}
        self.batch: list[Sequence] = []

    def execute_model(self, scheduled: Any) -> Any:
        renewed = [new.req_id for new in scheduled.scheduled_new_reqs]
        for request_id in (*scheduled.finished_req_ids, *(scheduled.preempted_req_ids or ()), *renewed):
            if sequence := self.sequences.pop(request_id, None):
                self.release(sequence)
        for new in scheduled.scheduled_new_reqs:
            self.sequences[new.req_id] = sequence = Sequence(
                id=new.req_id,
                params=new.sampling_params,
                tokens=list(new.prefill_token_ids),
                prompt_length=new.prompt_len,
                computed=new.num_computed_tokens,
                lora=new.lora_request,
            )
            self.admit(sequence)

        self.batch = []
        for request_id, count in scheduled.num_scheduled_tokens.items():
            sequence = self.sequences[request_id]
            drafted = len(scheduled.scheduled_spec_decode_tokens.get(request_id, ()))
            del sequence.drafts[drafted:]
            sequence.computed += count - drafted
            self.batch.append(sequence)
        if not self.batch:
            return ModelRunnerOutput(req_ids=[])
        self.forward(self.batch)
        return None

    def sample_tokens(self, grammars: Any) -> Any:
        masks: dict[str, Bitmask] = {}
        if grammars is not None:
            ids, rows = grammars.structured_output_request_ids, grammars.grammar_bitmask
            masks = dict(zip(ids, rows.reshape(len(ids), -1, rows.shape[1]), strict=True))
        ready = [sequence for sequence in self.batch if sequence.ready]
        unready = [sequence.id for sequence in self.batch if not sequence.ready]
        output = self.sample(ready, masks) if ready else ModelRunnerOutput(req_ids=[])
        for sequence, tokens in zip(ready, output.sampled_token_ids, strict=True):
            sequence.tokens += tokens
            sequence.computed = len(sequence.tokens) - 1
        # These go last, because logprobs are found by row and they have none.
        output.req_ids += unready
        output.sampled_token_ids += [[] for _ in unready]
        return output

    def get_kv_cache_layer_configs(self) -> dict[str, Any]:
        """Describes a KV cache whose blocks only the scheduler uses, to count memory and to preempt.

        Without one the engine would not chunk prompts, and would cut the context down to one step's tokens.
        """
        return {"layers.0": FullAttentionManager.layer_config(self.kv_cache_spec())}

    def kv_cache_spec(self) -> Any:
        model, parallel = self.model_config, self.parallel_config
        return AttentionSpec(
            block_size=self.cache_config.block_size,
            num_kv_heads=model.get_num_layers(parallel) * model.get_num_kv_heads(parallel),
            head_size=model.get_head_size(),
            dtype=model.dtype,
        )

    def kv_cache_bytes(self, tokens: int) -> int:
        spec = self.kv_cache_spec()
        return int((tokens // spec.block_size + 2) * spec.page_size_bytes)  # the engine reserves one block

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return ["LBHNC"]

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def initialize_from_config(self, kv_cache_config: Any) -> None:
        pass

    def compile_or_warm_up_model(self) -> Any:
        return CompilationTimes(0.0, 0.0)

    def update_max_model_len(self, length: int) -> None:
        self.model_config.max_model_len = length

    def reset_encoder_cache(self) -> None:
        pass
