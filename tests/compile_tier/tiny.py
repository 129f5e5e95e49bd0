"""A vocabulary of single bytes and a few words, and values built on it."""

from admission.limits import Limits
from compile_tier.plan import Form, Path, Plan, Program, Sealed
from compile_tier.spec import Budget, Caller, Kind, Spec
from compile_tier.vocabulary import Vocabulary

EOS, CALL = 256, 257
BUDGET = Budget.of(Limits())
ALICE, BOB = Caller("alice"), Caller("bob")


def tiny_vocabulary(words=()):
    import xgrammar

    def table(specials):
        tokens = [*(bytes([byte]) for byte in range(256)), *specials, b"true", b'": ', b"ab", *words]
        return xgrammar.TokenizerInfo(tokens, stop_token_ids=[EOS]).serialize_json()

    return Vocabulary(table([b"", b""]), table([b"<eos>", b"<call>"]), (EOS, CALL), EOS)


def spec(source, kind=Kind.REGEX, vocabulary="tiny", budget=BUDGET, **options):
    return Spec(kind, source, vocabulary, budget, **options)


def sealed(key, settled, size=100):
    """A plan that only caches look into."""
    paths = (Path.ARTIFACT, Path.LLGUIDANCE) if settled else (Path.LLGUIDANCE,)
    programs = tuple(Program(path, Form(Kind.LARK, "x" * size), b"", size, 0, 0) for path in paths)
    return Sealed.of(Plan(key, programs, settled))
