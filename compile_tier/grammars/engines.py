"""Loads grammars into XGrammar and llguidance, on the same token table."""

from collections.abc import Callable, Collection

import llguidance
import numpy as np
import xgrammar
import zstandard

from compile_tier.grammars.free_strings import SkippingMatcher, plain_tokens
from compile_tier.grammars.matchers import (
    Bitmask,
    EngineError,
    LlguidanceMatcher,
    Matcher,
    XgrammarMatcher,
    stopping_at,
)
from compile_tier.plan import Form, Path, Program
from compile_tier.spec import Kind
from compile_tier.vocabulary import Vocabulary

# Building is vetted under a deadline, so it may be larger than llguidance's default. Steps keep their limits.
_LIMITS = llguidance.LLParserLimits(initial_lexer_fuel=20_000_000, verbose_errors=False)


Loaded = Callable[[Collection[int]], Matcher]  # from a request's stop tokens to a fresh matcher


class Engines:
    """Both engines, ready for one vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._plain = xgrammar.TokenizerInfo.deserialize_json(vocabulary.plain)
        same = vocabulary.full == vocabulary.plain
        self._full = self._plain if same else xgrammar.TokenizerInfo.deserialize_json(vocabulary.full)
        self.tokens: list[bytes] = self._full.decoded_vocab
        self.tokens += [b""] * (self._full.vocab_size - len(self.tokens))
        self.eos_id = vocabulary.eos_id
        self.special_ids = frozenset({*vocabulary.special_ids, self.eos_id})
        self._plain_tokens = plain_tokens(
            b"" if number in self.special_ids else token for number, token in enumerate(self._plain.decoded_vocab)
        )
        self.special_texts = frozenset(self.tokens[i].decode(errors="replace") for i in self.special_ids) - {""}
        self.tokenizer: llguidance.LLTokenizer = llguidance.LLTokenizer(_TokenTable(self))  # type: ignore[arg-type]

    def bitmask(self, rows: int = 1) -> Bitmask:
        return np.full((rows, -(-len(self.tokens) // 32)), -1, np.int32)

    def table(self, kind: Kind) -> xgrammar.TokenizerInfo:
        return self._full if kind in (Kind.TAG, Kind.LARK) else self._plain

    def load(self, program: Program) -> Loaded:
        form = program.form
        if program.path is Path.LLGUIDANCE:
            return self.load_llguidance(form)
        if program.path is Path.SOURCE:
            return self.load_xgrammar(self.compile_cold(form), program.string_rules)
        text = zstandard.decompress(program.artifact).decode()
        compiled = xgrammar.CompiledGrammar.deserialize_json(text, self.table(form.kind))
        return self.load_xgrammar(compiled, program.string_rules)

    def compile_cold(self, form: Form) -> xgrammar.CompiledGrammar:
        compiler = xgrammar.GrammarCompiler(self.table(form.kind), max_threads=1, cache_enabled=False)
        return compiler.compile_grammar(self.parse(form))

    def parse(self, form: Form) -> xgrammar.Grammar:
        match form.kind:
            case Kind.JSON:
                return xgrammar.Grammar.from_json_schema(form.text, **form.options)
            case Kind.REGEX:
                return xgrammar.Grammar.from_regex(form.text)
            case Kind.LARK:
                return xgrammar.Grammar.from_lark(form.text, tokenizer_info=self._full)
            case Kind.TAG:
                return xgrammar.Grammar.from_structural_tag(form.text)
            case _:
                return xgrammar.Grammar.from_ebnf(form.text)

    def load_llguidance(self, form: Form) -> Loaded:
        # Forcing would narrow a mask to one tokenization, which XGrammar's masks never do.
        lark = f'{form.text}\n%llguidance {{"no_forcing": true}}'
        prototype = llguidance.LLMatcher(
            self.tokenizer, llguidance.LLMatcher.grammar_from_lark(lark), log_level=0, limits=_LIMITS
        )
        prototype.compute_bitmask()  # copies inherit the lexer states that this builds
        if prototype.is_error():
            raise EngineError(prototype.get_error())
        return lambda stops: stopping_at(LlguidanceMatcher(prototype.deep_copy()), stops, self.eos_id)

    def load_xgrammar(self, compiled: xgrammar.CompiledGrammar, string_rules: tuple[int, ...] = ()) -> Loaded:
        loops: set[tuple[str, ...]] = set()

        def start(stops: Collection[int]) -> Matcher:
            native = xgrammar.GrammarMatcher(compiled, override_stop_tokens=[self.eos_id])
            if string_rules:
                return stopping_at(SkippingMatcher(native, self._plain_tokens, string_rules, loops), stops, self.eos_id)
            return stopping_at(XgrammarMatcher(native), stops, self.eos_id)

        return start


class _TokenTable:
    """What LLTokenizer reads from a TokenizerWrapper."""

    is_tokenizer_wrapper = True
    bos_token_id = None

    def __init__(self, engines: Engines) -> None:
        self._engines = engines
        self.eos_token_id = engines.eos_id
        self.tokens = engines.tokens
        self.special_token_ids = sorted(engines.special_ids)

    def __call__(self, text: str) -> list[int]:
        return self._engines.tokenizer.greedy_tokenize(text)
