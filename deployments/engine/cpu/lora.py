"""PEFT LoRA adapters on linear layers, any number of them in one batch."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from vllm.lora.peft_helper import PEFTHelper

Adapter = dict[str, tuple[torch.Tensor, torch.Tensor]]
"""The two factors of each adapted layer, by the layer's name. The second includes the scaling."""


class Adapters:
    def __init__(self, model: torch.nn.Module, lora_config: Any) -> None:
        self.loaded: dict[int, Adapter] = {}
        self.active: list[tuple[slice, Adapter]] = []
        """The adapter for each span of the packed row, during a forward pass."""
        self._config = lora_config
        self._dtype = model.dtype
        # The output head sees only the rows that are sampled from, so spans do not apply to it.
        self._layers = {
            name: layer
            for name, layer in model.named_modules()
            if isinstance(layer, torch.nn.Linear) and layer is not model.get_output_embeddings()
        }
        if lora_config is not None:
            for name, layer in self._layers.items():
                layer.register_forward_hook(partial(self._apply, name))

    def get(self, request: Any) -> Adapter:
        if request.load_inplace or request.lora_int_id not in self.loaded:
            self.loaded[request.lora_int_id] = self._read(request.lora_path)
        return self.loaded[request.lora_int_id]

    def _read(self, path: str) -> Adapter:
        from vllm.lora.utils import get_adapter_absolute_path  # slow to import

        folder = Path(get_adapter_absolute_path(path))
        if not (folder / "adapter_model.safetensors").is_file():
            raise ValueError(f"--lora-modules: {path} is not a folder that holds adapter_model.safetensors.")
        peft = PEFTHelper.from_local_dir(str(folder), None)
        peft.validate_legal(self._config)
        saved = load_file(folder / "adapter_model.safetensors")
        weights = {key.removeprefix("base_model.model."): weight for key, weight in saved.items()}
        adapter: Adapter = {}
        for name, layer in self._layers.items():
            keys = f"{name}.lora_A.weight", f"{name}.lora_B.weight"
            rank, scaling = peft.get_rank_and_scaling(name)
            shapes = [weights[key].shape for key in keys if key in weights]
            if shapes == [(rank, layer.in_features), (layer.out_features, rank)]:
                down, up = map(weights.pop, keys)
                adapter[name] = down.T.to(self._dtype), (up.T * scaling).to(self._dtype)
        if weights:
            raise ValueError(
                f"--lora-modules: {min(weights)} in {path} fits none of the model's inner linear layers, "
                "which are all that can be adapted with no GPU."
            )
        return adapter

    def _apply(self, name: str, layer: object, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        for rows, adapter in self.active:
            if factors := adapter.get(name):
                output[..., rows, :] += inputs[0][..., rows, :] @ factors[0] @ factors[1]
