"""Tiny random models, for the kinds of attention that the real test model lacks."""

from typing import Any

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("start_engine")]


def tiny(kind: str, **options: Any) -> Any:
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"vocab_size": 99, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
    config = AutoConfig.for_model(kind, initializer_range=0.3, **sizes, **heads, **options)
    return AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize("kind", ["qwen2", "qwen3", "mistral", "gemma3_text"])
def test_chunks_give_the_logits_of_one_plain_pass(kind: str) -> None:
    import torch

    from deployments.engine.cpu.attention import KVCache
    from deployments.engine.cpu.model import BatchedModel, Feed

    module, tokens = tiny(kind, sliding_window=5), list(range(3, 63))
    expected = module(torch.tensor([tokens])).logits[0].detach()
    batched, cache = BatchedModel(module), KVCache()
    for start, end in [(0, 9), (9, 10), (10, 59), (59, 60)]:
        feed = Feed(cache, tokens[start:end], list(range(start, end)))
        _, logits = batched.run([Feed(KVCache(), [1, 2], []), feed])
        torch.testing.assert_close(logits, expected[start:end], atol=1e-3, rtol=0)


def test_attention_that_would_be_wrong_is_refused() -> None:
    from deployments.engine.cpu.attention import KVCache
    from deployments.engine.cpu.model import BatchedModel, Feed

    with pytest.raises(ValueError, match="soft caps"):
        BatchedModel(tiny("gemma2")).run([Feed(KVCache(), [1], [0])])
