"""Writes a random LoRA adapter in PEFT's format, for a Llama-style model."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoConfig

RANK = 4


def write_adapter(model: str, folder: Path, *, seed: int = 0, strength: float = 0.1) -> Path:
    """The default strength is enough to change a greedy answer."""
    config = AutoConfig.from_pretrained(model)
    generator = torch.Generator().manual_seed(seed)
    heads = {"q_proj": config.num_attention_heads, "v_proj": config.num_key_value_heads}
    weights = {}
    for layer in range(config.num_hidden_layers):
        for name, count in heads.items():
            shapes = {"A": (RANK, config.hidden_size), "B": (count * config.head_dim, RANK)}
            for factor, shape in shapes.items():
                key = f"base_model.model.model.layers.{layer}.self_attn.{name}.lora_{factor}.weight"
                weights[key] = torch.randn(shape, generator=generator) * strength
    folder.mkdir(parents=True, exist_ok=True)
    save_file(weights, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": RANK, "lora_alpha": 2 * RANK, "target_modules": list(heads)}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    return folder
