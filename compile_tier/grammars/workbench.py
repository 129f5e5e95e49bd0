"""The jobs of a compile worker. Each can take any time and memory, so each runs in a killable process."""

import re
import time

import psutil
import xgrammar
import zstandard
from msgspec.structs import replace

from admission.errors import Reason, Refusal
from admission.limits import MIB
from compile_tier.grammars.engines import Engines, Loaded
from compile_tier.grammars.forms import llguidance_form, xgrammar_form
from compile_tier.grammars.free_strings import string_rules
from compile_tier.grammars.matchers import EngineError
from compile_tier.grammars.trial import Trial
from compile_tier.plan import Form, Path, Program
from compile_tier.spec import Kind, Spec
from compile_tier.vocabulary import Vocabulary

_COMPILER_CACHE_BYTES = 32 * MIB
_LOAD_MS_PER_MIB = 20  # of an artifact
# XGrammar is only worth moving to if its masks beat llguidance's, whose cost is capped by its own limits.
_CHEAP_MEAN_S, _CHEAP_WORST_S = 0.0003, 0.003
# Tokens that XGrammar left to try at decode time, in any one state. This many take it about 0.1 ms.
_CHEAP_UNDECIDED = 1500
_UNDECIDED = re.compile(rb'"uncertain_indices":\[([^\]]*)')
_NATIVE_PREFIX = re.compile(r"\[\d\d:\d\d:\d\d\] \S+: ")


class _Bench:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.engines = Engines(vocabulary)
        self.trial = Trial(self.engines)
        self._compilers: dict[int, xgrammar.GrammarCompiler] = {}

    def warm_compiler(self, kind: Kind) -> xgrammar.GrammarCompiler:
        """A compiler that reuses the rules it has seen in other grammars."""
        table = self.engines.table(kind)
        if id(table) not in self._compilers:
            compiler = xgrammar.GrammarCompiler(table, max_threads=1, cache_limit_bytes=_COMPILER_CACHE_BYTES)
            self._compilers[id(table)] = compiler
        return self._compilers[id(table)]


_benches: dict[str, _Bench] = {}


def learn(vocabulary: Vocabulary) -> None:
    """Runs in the process that workers are forked from, so that each starts with the tables built."""
    _benches[vocabulary.digest()] = _Bench(vocabulary)


def build_llguidance(spec: Spec) -> Program | Refusal:
    """A vetted source for llguidance. A refusal is raised if it is the grammar's, returned if the engine's."""
    bench, start = _benches[spec.vocabulary], time.process_time()
    try:
        form = llguidance_form(spec, bench.engines.special_texts)
        written, heap = time.process_time(), _heap_bytes()
        loaded = bench.engines.load_llguidance(form)
        memory = max(_heap_bytes() - heap, len(form.text))
        built = time.process_time()
        _require_a_start(bench, loaded)
    except EngineError as error:
        return _declined(error)
    compile_ms, mask_ms, load_ms = 1e3 * (built - start), 1e3 * (time.process_time() - built), 1e3 * (built - written)
    return Program(Path.LLGUIDANCE, form, b"", memory, compile_ms, mask_ms, load_ms=load_ms)


def build_xgrammar(spec: Spec, only_engine: bool) -> Program | Refusal:
    """An artifact whose masks are shown to be cheap. As the only engine left, any program that keeps its budget."""
    bench, start = _benches[spec.vocabulary], time.process_time()
    try:
        form, suits, open_ended = xgrammar_form(spec)
        _require(suits or only_engine)
        needed = only_engine or spec.kind is Kind.EBNF  # llguidance reads EBNF through a lossy conversion
        compiled, text = _compile(bench, form, spec.budget.max_artifact_bytes, needed)
        compile_ms = 1e3 * (time.process_time() - start)
        # A walk misses most states of a grammar. The artifact lists them all.
        _require(needed or all(each.count(b",") < _CHEAP_UNDECIDED for each in _UNDECIDED.findall(text)))
        loaded = bench.engines.load_xgrammar(compiled)
        _require_a_start(bench, loaded)
    except (EngineError, RuntimeError, ValueError) as error:
        return _declined(error)
    worst_s = spec.budget.mask_seconds / 2 if only_engine else _CHEAP_WORST_S
    cost = bench.trial.cost(loaded, worst_s)
    if cost.worst > worst_s or (cost.mean > _CHEAP_MEAN_S and not only_engine):
        message = f"one of its masks took {1e3 * cost.worst:.0f} ms in a trial, and the limit is {1e3 * worst_s:g} ms"
        return Refusal(Reason.GRAMMAR_TOO_COSTLY, message)
    # A caller's own rules could count the tokens or characters of a string.
    rules = string_rules(compiled.grammar) if spec.kind is Kind.JSON or spec.from_tools else ()
    memory = max(compiled.memory_size_bytes, len(text))
    source = Program(Path.SOURCE, form, b"", memory, compile_ms, 1e3 * cost.worst, open_ended, compile_ms, rules)
    if not text:
        return source
    artifact, load_ms = zstandard.compress(text, 1), _LOAD_MS_PER_MIB * len(text) / MIB
    return replace(source, path=Path.ARTIFACT, form=replace(form, text=""), artifact=artifact, load_ms=load_ms)


def examine(vocabulary: str, program: Program, texts: list[str]) -> list[bool]:
    """For each text, whether the program's masks let it through to its end."""
    bench = _benches[vocabulary]
    loaded = bench.engines.load(program)

    def allowed(text: str) -> bool:
        try:
            return bench.trial.allows(loaded, text)
        except EngineError:
            return False

    return [allowed(text) for text in texts]


def _compile(bench: _Bench, form: Form, most_bytes: int, needed: bool) -> tuple[xgrammar.CompiledGrammar, bytes]:
    """The compiled grammar and its artifact, which is empty if it would be too large."""
    grammar = bench.engines.parse(form)
    # Each serialized rule repeats the whole automaton, so an artifact's size is 2 to 4 times rules times length.
    ebnf = str(grammar)
    if 2 * ebnf.count("\n") * len(ebnf) <= most_bytes:
        compiled = bench.warm_compiler(form.kind).compile_grammar(grammar)
        if len(text := compiled.serialize_json().encode()) <= most_bytes:
            return compiled, text
    _require(needed)
    return bench.engines.compile_cold(form), b""  # as the engine will, which has no warm compiler


def _require(worthwhile: bool) -> None:
    if not worthwhile:
        raise EngineError("llguidance suits the grammar better")


def _require_a_start(bench: _Bench, loaded: Loaded) -> None:
    if bench.trial.stuck(loaded):
        raise EngineError("no text can satisfy it")


def _declined(error: Exception) -> Refusal:
    message = " ".join(_NATIVE_PREFIX.sub("", str(error)[:2000]).split())[:300]
    if "bad_alloc" in message:
        raise MemoryError
    costly = re.search(r"too (complex|many|large|big)|fuel|limit", message, re.IGNORECASE)
    return Refusal(Reason.GRAMMAR_TOO_COSTLY if costly else Reason.GRAMMAR_INVALID, message.rstrip("."))


def _heap_bytes() -> int:
    heap = psutil.heap_info()
    return heap.heap_used + heap.mmap_used
