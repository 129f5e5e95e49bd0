"""Attention for a batch that is packed into one row, over keys and values that each request keeps."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention


class KVCache:
    """One request's keys and values. A buffer is copied only when it grows, by a quarter at a time."""

    def __init__(self) -> None:
        self.length = 0
        self._buffers: dict[tuple[object, str], torch.Tensor] = {}

    def append(self, name: tuple[object, str], states: torch.Tensor) -> torch.Tensor:
        """Writes `states` (1, heads, tokens, size) after `length` tokens, and returns a view of them all."""
        start, end = self.length, self.length + states.shape[2]
        buffer = self._buffers.get(name)
        if buffer is None or buffer.shape[2] < end:
            grown = states.new_empty(1, states.shape[1], end + max(end // 4, 32), states.shape[3])
            if buffer is not None:
                grown[:, :, :start] = buffer[:, :, :start]
            buffer = self._buffers[name] = grown
        buffer[:, :, start:end] = states
        return buffer[:, :, :end]


@dataclass(frozen=True, slots=True)
class Segment:
    """One request's new tokens within the packed row."""

    rows: slice
    cache: KVCache


def attend(
    layer: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    segments: list[Segment],
    scaling: float | None = None,
    sliding_window: int | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """An attention function for transformers, which passes `segments` down from the model's call."""
    if any(options.get(name) is not None for name in ("softcap", "s_aux", "position_bias")):
        raise ValueError("--model: attention with soft caps, sinks or position biases needs a GPU.")
    outputs = [
        _attend_one(
            query[:, :, segment.rows],
            segment.cache.append((layer, "keys"), key[:, :, segment.rows]),
            segment.cache.append((layer, "values"), value[:, :, segment.rows]),
            scaling,
            sliding_window,
        )
        for segment in segments
    ]
    return torch.cat(outputs, dim=2).transpose(1, 2), None


def _attend_one(
    query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float | None, window: int | None
) -> torch.Tensor:
    _, heads, count, size = query.shape
    if window:
        keys, values = keys[:, :, -(window + count - 1) :], values[:, :, -(window + count - 1) :]
    if count == 1:
        # Heads that share keys pose as several queries of one head, so the keys are read once.
        grouped = query.reshape(1, keys.shape[1], -1, size)
        return scaled_dot_product_attention(grouped, keys, values, scale=scale).reshape(1, heads, 1, -1)
    past = keys.shape[2] - count
    visible = torch.ones(count, keys.shape[2], dtype=torch.bool).tril_(past)
    if window:
        visible.triu_(past - window + 1)
    return scaled_dot_product_attention(query, keys, values, visible, scale=scale, enable_gqa=True)
