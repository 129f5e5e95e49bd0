"""Skipping tokens inside free strings changes no mask."""

import json
import random
from unittest import mock

import numpy as np
import pytest
import xgrammar
from msgspec.structs import replace

from admission.request import Whitespace
from compile_tier.grammars import workbench
from compile_tier.grammars.engines import Engines
from compile_tier.grammars.trial import Trial
from compile_tier.spec import Kind
from tests.compile_tier.tiny import CALL, EOS, spec, tiny_vocabulary

WORDS = [b'",', b'"}', b'"]', b'a"', b'"a', b'", "', b"\\u", b"00", b"a\\", b"a\n", "é".encode(), b"a\xc3", b"\xa9a"]
TEXT = {"type": "string"}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


SCHEMAS = {
    "records and lists": record(a=TEXT, b={"type": "array", "items": TEXT}, c=TEXT),
    "a constant beside a string": {"anyOf": [record(a={"const": "aaaa"}, b=TEXT), record(a=TEXT)]},
    "constrained strings": record(a=TEXT | {"maxLength": 5}, b=TEXT | {"pattern": "a+b"}, c=TEXT),
    "a pattern that loops": record(a=TEXT | {"pattern": "^[a0]*$"}, b=TEXT),
    "any value": {},
}
CALLS = [
    {"type": "tag", "begin": f"<f{n}>", "content": {"type": "json_schema", "json_schema": schema}, "end": "</f>"}
    for n, schema in enumerate(list(SCHEMAS.values())[:3])
]
TOOLS = {"type": "triggered_tags", "triggers": ["<f"], "tags": CALLS, "at_least_one": True}
TAG = json.dumps({"type": "structural_tag", "format": TOOLS})


@pytest.fixture(scope="module")
def build():
    vocabulary = tiny_vocabulary(WORDS)
    workbench.learn(vocabulary)

    def built(source, kind, **options):
        return workbench.build_xgrammar(spec(source, kind, vocabulary.digest(), **options), only_engine=True)

    built.engines = Engines(vocabulary)
    return built


def walk_both(engines, program, rng):
    """Random tokens, allowed or not, and rollbacks. Returns how many tokens the two matchers took."""
    loaded = [engines.load(each) for each in (program, replace(program, string_rules=()))]
    masks, taken = engines.bitmask(2), 0
    liked = {*b'a"\\0', CALL, *range(CALL + 1, len(engines.tokens))}
    for _ in range(40):
        matchers, depth = [each([EOS]) for each in loaded], 0
        for _ in range(80):
            for row, matcher in enumerate(matchers):
                matcher.fill(masks, row)
            assert (masks[0] == masks[1]).all() and matchers[0].complete() == matchers[1].complete()
            bits = np.unpackbits(masks[0].view(np.uint8), count=len(engines.tokens), bitorder="little")
            allowed = set(np.flatnonzero(bits).tolist()) - {EOS}
            if depth and rng.random() < 0.1:
                depth -= (count := rng.randint(1, min(depth, 4)))
                for matcher in matchers:
                    matcher.rollback(count)
                continue
            token = rng.choice(
                sorted(rng.choice([liked, allowed, allowed & {97}, allowed & liked]) or allowed or liked)
            )
            assert [matcher.accept(token) for matcher in matchers] == [token in allowed] * 2
            depth, taken = depth + (token in allowed), taken + (token in allowed)
    return taken


@pytest.mark.parametrize("whitespace", [Whitespace.SPACED, Whitespace.FREE])
@pytest.mark.parametrize("name", [*SCHEMAS, "tools"])
def test_every_mask_is_the_one_that_xgrammar_gives_when_it_sees_every_token(build, name, whitespace):
    source, kind = (TAG, Kind.TAG) if name == "tools" else (json.dumps(SCHEMAS[name]), Kind.JSON)
    program = build(source, kind, whitespace=whitespace, from_tools=name == "tools")
    accept, accepted = xgrammar.GrammarMatcher.accept_token, []

    def counted(matcher, token):
        accepted.append(accept(matcher, token))
        return accepted[-1]

    with mock.patch.object(xgrammar.GrammarMatcher, "accept_token", counted):
        taken = walk_both(build.engines, program, random.Random(1))
    assert taken < sum(accepted) < 2 * taken, "no token was skipped"


@pytest.mark.parametrize("order", [1, -1])
def test_the_text_of_a_string_counts_while_a_constant_could_still_be_meant(build, order):
    options = [record(a={"const": "0123456789"}, b=TEXT), record(a=TEXT)][::order]
    program, trial = build(json.dumps({"anyOf": options}), Kind.JSON), Trial(build.engines)
    texts = [json.dumps({"a": text, "b": "any text"}) for text in ("0123456789", "0123456789x", "01234")]
    assert [trial.allows(build.engines.load(program), text) for text in texts] == [True, False, False]


def test_a_callers_own_rules_see_every_token(build):
    assert build(TAG, Kind.TAG).string_rules == ()
