"""Both engines' real masks, on a vocabulary of single bytes."""

import json
import random
from typing import Any

import llguidance
import numpy as np
import xgrammar

from admission.request import Whitespace
from compile_tier.schemas.schema import Schema, Written

ENGINES = ("llguidance", "xgrammar")
_END = 256
_CLOSERS = b'"]}'
_FAVOURITES = b'abc012-.,"{[\\tfn\x07'


class _Bytes:
    eos_token_id, bos_token_id, special_token_ids = _END, None, (_END,)
    tokens = (*(bytes([byte]) for byte in range(256)), b"\xff<end>")

    def __call__(self, text: bytes) -> list[int]:
        return list(text)


_TOKENIZER = llguidance.LLTokenizer(llguidance.TokenizerWrapper(_Bytes()))
_COMPILER = xgrammar.GrammarCompiler(
    xgrammar.TokenizerInfo([*_Bytes.tokens[:_END], b"<end>"], stop_token_ids=[_END]), max_threads=1
)


class Masks:
    def __init__(
        self, source: Any, engine: str, *, closed: bool = True, whitespace: Whitespace = Whitespace.SPACED
    ) -> None:
        self.schema = Schema(source, closed=closed, whitespace=whitespace)
        self.form: Written = getattr(self.schema, engine)
        if engine == "llguidance":
            lark = f'%llguidance {{"no_forcing": true}}\nstart: {self.schema.lark}'
            self._start = llguidance.LLMatcher(_TOKENIZER, llguidance.LLMatcher.grammar_from_lark(lark), log_level=0)
            assert not self._start.is_error(), self._start.get_error()
        else:
            text = json.dumps(self.form.schema, ensure_ascii=False)
            self._start = _COMPILER.compile_json_schema(text, **self.schema.xgrammar_options)

    def allows(self, text: str) -> bool:
        accept, _ = self._matcher()
        return all(map(accept, [*text.encode(), _END]))

    def admits(self, value: Any) -> bool:
        return self.allows(json.dumps(value, ensure_ascii=False))

    def walk(self, rng: random.Random) -> bytes | None:
        """A random text that the masks let through, unless it takes too long to end."""
        accept, mask = self._matcher()
        text = bytearray()
        while len(text) < 200:
            allowed = np.flatnonzero(np.unpackbits(mask().view(np.uint8), bitorder="little")[: _END + 1]).tolist()
            assert allowed, f"dead end after {bytes(text)!r}"
            liked = _CLOSERS if rng.random() < 0.15 + len(text) / 200 else _FAVOURITES
            pool = [token for token in allowed if token == _END or token in liked]
            token = rng.choice(pool if pool and rng.random() < 0.8 else [t for t in allowed if t < 128] or allowed)
            if token == _END:
                return bytes(text)
            assert accept(token)
            text.append(token)
        return None

    def _matcher(self) -> tuple[Any, Any]:
        if isinstance(self._start, llguidance.LLMatcher):
            guided = self._start.deep_copy()
            return (
                lambda token: guided.is_accepting() if token == _END else guided.try_consume_tokens([token]) == 1,
                lambda: np.frombuffer(guided.compute_bitmask(), np.int32),
            )
        matcher, bitmask = xgrammar.GrammarMatcher(self._start), np.zeros((1, 9), np.int32)

        def mask() -> Any:
            matcher.fill_next_token_bitmask(bitmask)
            return bitmask[0]

        return matcher.accept_token, mask
