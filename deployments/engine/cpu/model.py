"""A transformers model that runs any mix of prompt chunks and decoding requests in one forward pass."""

import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface, AutoModelForCausalLM

from deployments.engine.cpu.attention import KVCache, Segment, attend
from deployments.engine.cpu.lora import Adapter, Adapters

ATTENTION = "grammargate"


@dataclass(frozen=True, slots=True)
class Feed:
    """The tokens that follow what `cache` holds, and the positions among them that need logits."""

    cache: KVCache
    tokens: list[int]
    positions: list[int]
    adapter: Adapter | None = None


class BatchedModel:
    def __init__(self, module: torch.nn.Module, lora_config: Any = None) -> None:
        # Only such models hand `segments` down to the attention function.
        if not module.is_backend_compatible():
            raise ValueError(f"--model: {type(module).__name__} needs a GPU, as its attention is not pluggable.")
        AttentionInterface.register(ATTENTION, attend)
        module.set_attn_implementation(ATTENTION)
        _prepack(module)
        self.module = module.eval()
        self.adapters = Adapters(module, lora_config)

    @classmethod
    def load(cls, vllm_config: Any) -> "BatchedModel":
        model, loading = vllm_config.model_config, vllm_config.load_config
        config = copy.deepcopy(model.hf_config)
        options = {"dtype": model.dtype, "trust_remote_code": model.trust_remote_code}
        if loading.load_format == "dummy":
            return cls(AutoModelForCausalLM.from_config(config, **options), vllm_config.lora_config)
        module = AutoModelForCausalLM.from_pretrained(
            model.model,
            config=config,
            revision=model.revision,
            token=model.hf_token,
            cache_dir=loading.download_dir,
            **options,
        )
        return cls(module, vllm_config.lora_config)

    def run(self, feeds: list[Feed]) -> list[torch.Tensor]:
        """Extends each feed's cache, and returns its float32 logits, a row for each of its positions."""
        tokens: list[int] = []
        positions: list[int] = []
        kept: list[int] = []
        segments: list[Segment] = []
        self.adapters.active = []
        for feed in feeds:
            rows = slice(len(tokens), len(tokens) + len(feed.tokens))
            tokens += feed.tokens
            positions += range(feed.cache.length, feed.cache.length + len(feed.tokens))
            kept += (rows.start + position - feed.cache.length for position in feed.positions)
            segments.append(Segment(rows, feed.cache))
            if feed.adapter:
                self.adapters.active.append((rows, feed.adapter))
        with torch.inference_mode():
            logits = self.module(
                input_ids=torch.tensor([tokens]),
                position_ids=torch.tensor([positions]),
                logits_to_keep=torch.tensor(kept or [0]),
                use_cache=False,
                segments=segments,
            ).logits
        for feed in feeds:
            feed.cache.length += len(feed.tokens)
        return list(logits[0, : len(kept)].float().split([len(feed.positions) for feed in feeds]))


def _prepack(module: torch.nn.Module) -> None:
    """Lays linear weights out for oneDNN once instead of at every call, which halves their time."""
    onednn = torch.ops.mkldnn
    if not torch.backends.mkldnn.is_available() or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return
    if module.dtype != torch.float32 and not (module.dtype == torch.bfloat16 and onednn._is_mkldnn_bf16_supported()):
        return
    for layer in module.modules():
        if type(layer) is torch.nn.Linear:
            packed = onednn._reorder_linear_weight(layer.weight.detach(), 8)
            layer.weight = torch.nn.Parameter(packed, requires_grad=False)
            layer.forward = partial(_packed_linear, packed, layer.bias)


def _packed_linear(weight: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
