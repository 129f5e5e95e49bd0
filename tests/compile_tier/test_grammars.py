"""Each kind of grammar means the same in both engines."""

import itertools
import json
import re

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from admission.errors import Reason, Refusal
from admission.request import Whitespace
from compile_tier.checks import check_tag
from compile_tier.grammars import workbench
from compile_tier.grammars.regexes import nests_repeats
from compile_tier.plan import Path, Program
from compile_tier.spec import Kind, grammar_kind
from tests.compile_tier.tiny import BUDGET, spec, tiny_vocabulary

FLAG = {"type": "json_schema", "json_schema": {"type": "object", "properties": {"a": {"type": "boolean"}}}}
CALL = '<f>{"a": true}</f>'


def tag(begin="<f>", content=FLAG):
    return {"type": "tag", "begin": begin, "content": content, "end": "</f>"}


def tagged(**root):
    return json.dumps({"type": "structural_tag", "format": root})


@pytest.fixture(scope="module")
def build(vocabulary):
    workbench.learn(vocabulary)

    def both(source, kind, **options):
        asked = spec(source, kind, vocabulary.digest(), **options)
        return workbench.build_llguidance(asked), workbench.build_xgrammar(asked, only_engine=True)

    return both


@pytest.fixture(scope="module")
def allows(vocabulary):
    digest = vocabulary.digest()
    return lambda program, texts: workbench.examine(digest, program, texts)


TRIGGERED = {"type": "triggered_tags", "triggers": ["<f"], "tags": [tag(), tag("<f2>")]}
SEPARATED = {"type": "tags_with_separator", "tags": [tag()], "separator": ","}
LEGACY = {"structures": [{"begin": "<f>", "schema": FLAG["json_schema"], "end": "</f>"}], "triggers": ["<f"]}


@pytest.mark.parametrize(
    ("kind", "source", "good", "bad"),
    [
        (Kind.REGEX, r"^\d+/\w$", ["12/a"], ["\u0663/a", "1/\u00e9", ""]),
        (Kind.REGEX, r"a|b\$", ["a", "b$"], ["b"]),
        (Kind.CHOICE, json.dumps(["a", "ab", 'q"\\\n\t\x07\x7f', "\u662f\U0001f600", ""]), None, ["b", "abc"]),
        (Kind.EBNF, '# note\nroot ::= "(" root ")" | "x"', ["((x))"], ["(x"]),
        (Kind.LARK, 'start: "a" INT\n%import common.INT', ["a12"], ["a"]),
        (
            Kind.TAG,
            tagged(**TRIGGERED),
            ["", "hi", f"hi {CALL} and {CALL}.", "<f2>{}</f>"],
            ["<f>x", "<fx", "<f>{ }</f>"],
        ),
        (Kind.TAG, tagged(**TRIGGERED, at_least_one=True), [CALL, f"{CALL} and {CALL}."], ["", f"hi {CALL}"]),
        (Kind.TAG, tagged(**TRIGGERED, stop_after_first=True), ["hi", f"hi {CALL}"], [f"{CALL}."]),
        (Kind.TAG, tagged(**SEPARATED), ["", f"{CALL},{CALL}"], [CALL * 2, f"{CALL},"]),
        (Kind.TAG, tagged(**SEPARATED, at_least_one=True, stop_after_first=True), [CALL], ["", f"{CALL},{CALL}"]),
        (Kind.TAG, tagged(type="or", elements=[tag(), FLAG]), [CALL, "{}"], ["<f>{}"]),
        (Kind.TAG, json.dumps(LEGACY), [f"x{CALL}"], ['<f>{"b": 1}</f>']),
    ],
)
def test_both_engines_allow_the_language_and_nothing_else(build, allows, kind, source, good, bad):
    good = good or json.loads(source)
    for program in build(source, kind):
        assert isinstance(program, Program), program
        assert allows(program, good + bad) == [True] * len(good) + [False] * len(bad), program.path


ATOMS = st.sampled_from(
    ["a", "b", "[ab]", "[^a]", ".", r"\d", r"\w", r"\s", r"\S", r"\.", "\u00e9", "[^\u00e0-\u00ff]", "-"]
)
REGEXES = st.recursive(
    ATOMS,
    lambda inner: st.one_of(
        st.builds("{}{}".format, inner, inner),
        st.builds("({}|{})".format, inner, inner),
        st.builds("(?:{}){}".format, inner, st.sampled_from(["?", "*", "+", "{2}", "{1,2}", "{2,}", "+?"])),
    ),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(REGEXES, st.lists(st.text("ab1 .\n-\u00e9", max_size=3), min_size=12, max_size=12))
def test_no_engine_lets_through_a_text_that_its_regex_does_not_match(build, allows, pattern, texts):
    quick, settled = build(pattern, Kind.REGEX)
    matches = [bool(re.fullmatch(pattern, text, re.ASCII)) for text in texts]
    assert allows(quick, texts) == matches
    if isinstance(settled, Program):
        assert allows(settled, texts) == matches


@pytest.mark.parametrize("pattern", ["(?!a)b", r"(a)\1", "(a", "[b-a]"])
def test_a_regex_that_no_engine_enforces_is_declined_by_both(build, pattern):
    assert [each.reason for each in build(pattern, Kind.REGEX)] == [Reason.GRAMMAR_INVALID] * 2


@pytest.mark.parametrize(
    ("pattern", "nests"),
    [(r"(\w+\s?){1,50}", True), ("((a{1,9}))*", True), ("(a{3})+", False), ("(a+)?b*", False), (r"[(+]\)+", False)],
)
def test_nested_repeats_are_told_by_shape(pattern, nests):
    assert nests_repeats(pattern) is nests


@pytest.mark.parametrize(
    ("source", "kind"),
    [('// ::=\nstart: "::="', Kind.LARK), ('# start: x\n\nroot\n  ::= "a:"', Kind.EBNF), ("%import x", Kind.LARK)],
)
def test_lark_and_ebnf_are_told_apart_by_their_first_rule(source, kind):
    assert grammar_kind(source) is kind


def test_an_artifact_passes_at_its_cap_and_is_shipped_as_a_source_one_byte_past(build, allows):
    size = build("a[0-9]", Kind.REGEX)[1].memory_bytes
    for cap, path in ((size, Path.ARTIFACT), (size - 1, Path.SOURCE)):
        program = build("a[0-9]", Kind.REGEX, budget=replace(BUDGET, max_artifact_bytes=cap))[1]
        assert (program.path, allows(program, ["a1", "a"])) == (path, [True, False])


@pytest.fixture(scope="module")
def wordy():
    """Builds for XGrammar on a vocabulary of 17,576 words, where a grammar's shape decides what its masks cost."""
    vocabulary = tiny_vocabulary([bytes(word) for word in itertools.product(range(97, 123), repeat=3)])
    workbench.learn(vocabulary)

    def build(schema, only_engine, **options):
        asked = spec(json.dumps(schema), Kind.JSON, vocabulary.digest(), **options)
        return workbench.build_xgrammar(asked, only_engine)

    return build


@pytest.mark.parametrize("lengths", [{"minLength": 1}, {"minLength": 3}, {"maxLength": 8}, {"maxLength": 100}])
def test_a_string_length_leaves_xgrammar_no_vocabulary_to_walk_at_decode_time(wordy, lengths):
    program = wordy({"type": "object", "properties": {"a": {"type": "string", **lengths}}}, only_engine=True)
    states = json.loads(zstandard.decompress(program.artifact))["adaptive_token_mask_cache"]
    assert max(len(masks["uncertain_indices"]) for _, masks in states) < 17_576 / 4


def test_a_schema_stays_on_llguidance_if_any_state_of_its_artifact_is_slow_even_one_that_no_trial_reaches(wordy):
    def behind_a_long_constant(last):
        return {"type": "array", "prefixItems": [{"const": "1" * 100}, last], "items": False}

    assert wordy(behind_a_long_constant({"type": "string"}), only_engine=False).path is Path.ARTIFACT
    slow = behind_a_long_constant({"type": "string", "pattern": "^[^0-9].*$"})
    assert "llguidance suits" in wordy(slow, only_engine=False).message
    assert wordy(slow, only_engine=True).path is Path.ARTIFACT


def test_a_schema_too_large_for_an_artifact_stays_on_llguidance(wordy):
    declined = wordy({"type": "boolean"}, only_engine=False, budget=replace(BUDGET, max_artifact_bytes=10))
    assert "llguidance suits" in declined.message


def test_ebnf_stays_on_xgrammar_at_any_size_as_llguidance_can_lose_some_of_its_language(build, vocabulary, allows):
    source = 'root ::= name "_id" | "(" root ")"\nname ::= [a-z_]+'
    asked = spec(source, Kind.EBNF, vocabulary.digest(), budget=replace(BUDGET, max_artifact_bytes=10))
    programs = workbench.build_llguidance(asked), workbench.build_xgrammar(asked, only_engine=False)
    assert [allows(program, ["user_id"]) for program in programs] == [[False], [True]]


def test_tags_with_special_tokens_or_xml_are_left_to_xgrammar(build, allows):
    xml = FLAG | {"style": "qwen_xml"}
    for root, text in ((tag("<call>"), "<call>{}</f>"), (tag(content=xml), "<f><parameter=a>true</parameter></f>")):
        quick, settled = build(tagged(**root), Kind.TAG)
        assert isinstance(quick, Refusal)
        assert allows(settled, [text]) == [True]


def test_a_tag_whose_schema_no_check_could_find_is_declined(build):
    loose = {"type": "json_schema", "json_schema": {"type": "string", "pattern": r"^(.)\1$"}}
    for declined in build(tagged(type="sequence", elements=[loose, loose]), Kind.TAG):
        assert "`pattern` at /format/elements/0/json_schema" in declined.message


def test_a_malformed_tag_is_refused_with_its_place(build):
    with pytest.raises(Refusal, match=r"malformed.*end"):
        build(tagged(type="tag", begin="<", content=FLAG), Kind.TAG)


def test_a_keyword_that_the_finish_check_could_not_place_is_refused(build):
    unique = {"type": "json_schema", "json_schema": {"type": "array", "uniqueItems": True}}
    for refusal in build(tagged(type="sequence", elements=[tag(content=unique), tag()]), Kind.TAG):
        assert "no mask enforces `uniqueItems`" in refusal.message


def test_the_finish_check_finds_each_value_of_a_tag():
    source = tagged(**TRIGGERED)
    assert check_tag(source, f'{CALL} <f>{{"b": "<f>1"}}</f>') is None
    assert check_tag(source, f'{CALL} <f2>{{"a": 1}}</f>').pointer == "/a"


@pytest.mark.parametrize(
    ("source", "kind", "around"),
    [(json.dumps(FLAG["json_schema"]), Kind.JSON, "%s"), (tagged(**tag()), Kind.TAG, "<f>%s</f>")],
)
def test_free_whitespace_is_allowed_in_every_gap_and_bounded(build, allows, source, kind, around):
    texts = [around % each for each in ('{\n  "a" : true\n}', '{"a":true}', "{" + " " * 9 + '"a": true}')]
    for program in build(source, kind, whitespace=Whitespace.FREE):
        assert allows(program, texts) == [True, True, False]
