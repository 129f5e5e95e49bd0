"""Regexes and formats, against the finish check's own regex engine."""

import json
import random
from itertools import product

import pytest

from compile_tier.schemas.formats import FORMATS
from compile_tier.schemas.patterns import complement, matcher, of_pattern
from compile_tier.schemas.validator import Validator
from tests.compile_tier.schemas.masks import ENGINES, Masks

TEXTS = ["".join(each) for size in range(4) for each in product("ab1 \n", repeat=size)]
ATOMS = ["a", "b", ".", r"\d", r"\s", r"\W", "[ab]", "[^a]", r"[\db-]", r"\x61", "^", "$", r"\b"]


def regex(rng, depth=2):
    def part():
        if depth and rng.random() < 0.3:
            opening = rng.choice(["(", "(?:", "(", "(?=", "(?!"])
            text = f"{opening}{regex(rng, depth - 1)})"
        else:
            opening = text = rng.choice(ATOMS)
        takes_text = opening not in ("^", "$", r"\b", "(?=", "(?!")
        return text + rng.choice(["", "", "", "*", "+?", "?", "{2}", "{1,2}"]) * takes_text

    options = ("^" * rng.randrange(2) + "".join(part() for _ in range(rng.randint(1, 3))) for _ in range(2))
    return "|".join(list(options)[: rng.choice([1, 1, 2])])


@pytest.mark.parametrize("seed", range(4))
def test_a_patterns_regexes_lose_no_match_and_add_none_when_called_sound(seed):
    rng = random.Random(seed)
    for source in (regex(rng) for _ in range(100)):
        for pattern in filter(None, [of_pattern(source), complement(of_pattern(source))]):
            tests = list(map(matcher, pattern.regexes))
            for text in TEXTS:
                admitted = all(test(text) for test in tests)
                assert admitted == pattern.matches(text) or (admitted and not pattern.sound), (source, text)


@pytest.mark.parametrize("engine", ENGINES)
def test_exact_masks_admit_no_string_that_a_pattern_rejects(engine):
    rng = random.Random(0)
    for source in ["^a(b{2,})?$", "^(b|b{0,2})$", *(f"^(?:{regex(rng)})$" for _ in range(100))]:
        masks, matches = Masks({"pattern": source}, engine), of_pattern(source).matches
        if not masks.form.unchecked:
            assert [text for text in TEXTS if masks.admits(text) and not matches(text)] == [], source


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", FORMATS)
def test_a_formats_masks_admit_only_what_the_finish_check_passes(name, engine):
    source, rng = {"type": "string", "format": name}, random.Random(0)
    masks, validator = Masks(source, engine), Validator(source)
    if not masks.form.unchecked:
        for text in filter(None, (masks.walk(rng) for _ in range(20))):
            assert validator.check(text.decode()) is None, text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("date-time", "2031-05-03T09:30:00.5+02:00"),
        ("time", "23:59:59Z"),
        ("duration", "P1DT2H30M"),
        ("email", "first.last+tag@mail-1.example"),
        ("hostname", "a.example"),
        ("ipv4", "192.0.2.255"),
        ("ipv6", "2001:db8::ff00:42"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000"),
        ("uri", "urn:shelf:4"),
        ("uri", "https://me@a.example:8080/p%20q?x=1#top"),
        ("uri-reference", "../a#b"),
        ("iri", "https://é.example/ü"),
        ("uri-template", "/users/{id}{?page,size}"),
        ("json-pointer", "/a~1b/0"),
    ],
)
def test_a_formats_masks_admit_its_usual_spelling(name, text):
    assert Masks({"format": name}, "llguidance").allows(json.dumps(text, ensure_ascii=False))
