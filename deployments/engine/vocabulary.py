"""Exports a tokenizer as the very tables that vLLM would give XGrammar."""

from types import SimpleNamespace
from typing import Any

from vllm.tokenizers import get_tokenizer
from vllm.v1.structured_output.backend_xgrammar import XgrammarBackend

from compile_tier.vocabulary import Vocabulary


class _Tables(XgrammarBackend):
    @staticmethod
    def _create_compiler(tokenizer_info: Any) -> Any:
        return tokenizer_info


def vocabulary_of(tokenizer: Any, vocab_size: int, model_config: Any = None) -> Vocabulary:
    config = SimpleNamespace(
        model_config=model_config,
        speculative_config=None,
        structured_outputs_config=SimpleNamespace(disable_any_whitespace=False),
    )
    tables = _Tables(config, tokenizer=tokenizer, vocab_size=vocab_size)
    added = getattr(tokenizer, "added_tokens_decoder", {})
    special = {*tokenizer.all_special_ids, *(index for index, token in added.items() if token.special)}
    return Vocabulary(
        plain=tables.compiler.serialize_json(),
        full=tables.full_vocab_compiler.serialize_json(),
        special_ids=tuple(sorted(index for index in special if index < vocab_size)),
        eos_id=tokenizer.eos_token_id,
    )


def vocabulary_named(name: str) -> Vocabulary:
    """For a tokenizer alone. A model may pad its vocabulary further, which changes no mask."""
    tokenizer = get_tokenizer(name)
    return vocabulary_of(tokenizer, len(tokenizer))
