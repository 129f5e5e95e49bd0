"""Which of vLLM's engine flags work with no GPU, and what they default to there.

`args` is vLLM's `EngineArgs`, in which a flag that was given still differs from one that was not.
"""

from collections.abc import Callable, Mapping
from typing import Any

REAL_WORKER = "deployments.engine.cpu.worker.TransformersWorker"
PACED_WORKER = "deployments.engine.cpu.paced.PacedWorker"

STEP_TOKENS = 256
PROMPT_CHUNK_TOKENS = 128

Rules = Mapping[str, Callable[[Any], object]]
"""For each flag, a test of whether its value is refused."""


def _above_one(size: int) -> bool:
    return size > 1


def _not_auto(value: str) -> bool:
    return value != "auto"


_EVERY_WORKER: Rules = {
    "pipeline_parallel_size": _above_one,
    "data_parallel_size": _above_one,
    "decode_context_parallel_size": _above_one,
    "prefill_context_parallel_size": _above_one,
    "nnodes": _above_one,
    "ubatch_size": _above_one,
    "enable_dbo": bool,
    "enable_expert_parallel": bool,
    "enable_eplb": bool,
    "enable_batch_sharded_sampling": bool,
    "distributed_executor_backend": lambda backend: backend in ("ray", "external_launcher"),
    "quantization": bool,
    "quantization_config": bool,
    "kv_cache_dtype": _not_auto,
    "kv_transfer_config": bool,
    "kv_offloading_size": bool,
    "ec_transfer_config": bool,
    "weight_transfer_config": bool,
    "cpu_offload_gb": bool,
    "offload_group_size": bool,
    "enable_sleep_mode": bool,
    "enable_prompt_embeds": bool,
    "enable_mm_embeds": bool,
    "enable_return_routed_experts": bool,
    "aux_output_config": lambda config: getattr(config, "enabled", False),
    "profiler_config": lambda config: getattr(config, "profiler", None),
    "enable_trace_replay": bool,
    "return_sampling_mask": bool,
    "logits_processors": bool,
    "watermark_config": bool,
}
_SPECULATION: Rules = dict.fromkeys(("speculative_config", "spec_method", "spec_model", "spec_tokens"), bool)
_BY_WORKER: Mapping[str, Rules] = {
    REAL_WORKER: {
        **_SPECULATION,
        "tensor_parallel_size": _above_one,
        "enable_prefix_caching": bool,
        "attention_backend": bool,
        "model_impl": lambda name: name not in ("auto", "transformers"),
        "load_format": lambda name: name not in ("auto", "hf", "safetensors", "dummy"),
        "lora_dtype": _not_auto,
        "lora_target_modules": bool,
        "enable_lora_embedding_modules": bool,
    },
    PACED_WORKER: {
        "speculative_config": lambda config: config and config.get("method") != "ngram",
        "spec_method": lambda method: method not in (None, "ngram"),
        "spec_model": bool,
    },
}


def settle(args: Any) -> None:
    """Refuses what the worker cannot honour, and fills in the flags that were not given."""
    if args.worker_cls == "auto":
        args.worker_cls = REAL_WORKER
    for name, refused in {**_EVERY_WORKER, **_BY_WORKER.get(args.worker_cls, _SPECULATION)}.items():
        if refused(getattr(args, name)):
            flag = "--" + name.replace("_", "-")
            raise ValueError(f"{flag} cannot be honoured as given, since no GPU was found. Leave it out.")
    args.async_scheduling = bool(args.async_scheduling)
    args.enable_prefix_caching = bool(args.enable_prefix_caching)


def settle_for_model(args: Any, model: Any) -> None:
    """The same, for what depends on the model's `ModelConfig`."""
    if model.runner_type != "generate" or model.is_encoder_decoder or model.is_diffusion:
        raise ValueError("--model and --runner: only decoder-only text generation runs with no GPU.")
    if model.quantization:
        raise ValueError(f"--model: its {model.quantization} quantization needs a GPU. Use unquantized weights.")
    if model.supports_multimodal_inputs:
        raise ValueError("--model: multimodal input needs a GPU. Pass --language-model-only to serve text.")
    if args.worker_cls == REAL_WORKER:
        _check_architecture(model)
        # A step holds up every stream, so keep it short, and leave room in it beside one long prompt.
        if args.max_num_batched_tokens is None and args.enable_chunked_prefill is not False:
            args.max_num_batched_tokens = max(STEP_TOKENS, args.max_num_seqs or 0)
            if not args.long_prefill_token_threshold and model.max_model_len > PROMPT_CHUNK_TOKENS:
                args.long_prefill_token_threshold = PROMPT_CHUNK_TOKENS


def _check_architecture(model: Any) -> None:
    config = model.hf_text_config
    layers = set(getattr(config, "layer_types", None) or ())
    if model.is_hybrid or model.is_attention_free or layers - {"full_attention", "sliding_attention"}:
        raise ValueError("--model: layers other than full or sliding-window attention need a GPU.")
    # Past their original context, transformers rescales these by the longest request in the batch.
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") in ("dynamic", "longrope"):
        limit = rope.get("original_max_position_embeddings") or config.max_position_embeddings
        if model.max_model_len > limit:
            raise ValueError(f"--max-model-len must be at most {limit} for this model, since no GPU was found.")
