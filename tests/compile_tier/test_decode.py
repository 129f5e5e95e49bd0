import threading
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from admission.errors import Reason, Refusal
from compile_tier.decode.guard import Guard
from compile_tier.decode.loader import Loader
from compile_tier.decode.pacing import Pacing
from compile_tier.decode.sequence import Sequence
from compile_tier.handle import Handle, write_program
from compile_tier.plan import Form, Path, Program
from compile_tier.spec import Kind
from tests.compile_tier.tiny import ALICE, BOB, EOS

LARK = Form(Kind.LARK, "start: /(ac|bc){1,3}/")
A, B, C = b"abc"


@pytest.fixture
def guard(engines):
    made = Guard(engines.bitmask(8))
    yield made
    made.close()


@pytest.fixture(scope="module", params=["llguidance", "xgrammar"])
def loaded(request, engines):
    if request.param == "llguidance":
        return engines.load_llguidance(LARK)
    return engines.load_xgrammar(engines.compile_cold(LARK))


def sequence(guard, matcher, file="file", stops=(EOS,), caller=ALICE):
    return Sequence(file, Handle(file, Path.ARTIFACT, caller, mask_seconds=0.05), matcher, stops, guard)


def allowed(row):
    return set(np.flatnonzero(np.unpackbits(row.view(np.uint8), bitorder="little")))


def next_tokens(guard, each):
    each.fill_bitmask(None, 0)
    guard.fill()
    return allowed(guard.bitmask[0])


class Fake:
    """Fills its row with `value`, once `work` returns."""

    def __init__(self, value, work=lambda: None):
        self.value, self.work, self.fills = value, work, 0

    def fill(self, bitmask, row):
        self.fills += 1
        self.work()
        bitmask[row] = self.value


def fill_all(guard, sequences):
    for row, each in enumerate(sequences):
        each.fill_bitmask(None, row)
    guard.fill()


def test_an_overrun_fails_its_grammar_once_and_never_touches_another_row(guard):
    released = threading.Event()

    def spin():
        while not released.is_set():
            pass

    twin = Fake(5, spin)
    sequences = [sequence(guard, *each) for each in ((Fake(1), "a"), (Fake(2, spin), "b"), (twin, "b"), (Fake(3), "c"))]
    fill_all(guard, sequences)
    assert [each.failure and each.failure.reason for each in sequences] == [None, *[Reason.MASK_OVERRUN] * 2, None]
    assert list(guard.bitmask[:4, 0]) == [1, -1, -1, 3]
    assert (twin.fills, guard.still_running()) == (0, 1)

    fill_all(guard, [sequences[0], sequences[3]])  # an innocent now has the row that the abandoned fill will write
    released.set()
    while guard.still_running():
        time.sleep(0.001)
    assert list(guard.bitmask[:2, 0]) == [1, 3]


def test_a_fill_that_is_slow_but_burns_no_cpu_fails_nobody(guard):
    waiting = sequence(guard, Fake(7, lambda: time.sleep(0.15)))
    fill_all(guard, [waiting])
    assert (waiting.failure, guard.bitmask[0, 0]) == (None, 7)


def test_a_token_that_the_grammar_rejects_fails_the_sequence(guard, loaded):
    each = sequence(guard, loaded([EOS]))
    each.accept_tokens("", [C])
    next_tokens(guard, each)
    assert each.failure.reason is Reason.CONSTRAINT_VIOLATED


def test_every_stop_token_is_masked_until_the_grammar_is_complete(guard, loaded):
    each = sequence(guard, loaded([EOS, B]), stops=[EOS, B])
    assert next_tokens(guard, each) == {A}
    assert not each.accept_tokens("", [B])
    assert each.accept_tokens("", [A, C])
    assert next_tokens(guard, each) == {A, B, EOS}
    assert each.accept_tokens("", [B])
    assert each.is_terminated()


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.sampled_from([[A, C], [B, C]]), max_size=3), st.lists(st.sampled_from([A, B, C, EOS]), max_size=6))
def test_drafts_get_the_masks_of_real_tokens_and_leave_no_trace(engines, loaded, pairs, drafts):
    guard, real = Guard(engines.bitmask(8)), [token for pair in pairs for token in pair]
    each, reference = sequence(guard, loaded([EOS])), loaded([EOS])
    each.accept_tokens("", real)
    assert all(map(reference.accept, real))
    taken = 0
    for row, token in enumerate(drafts):  # as vLLM's manager does it
        each.fill_bitmask(None, row)
        if each.is_terminated() or not each.accept_tokens("", [token]):
            break
        taken += 1
        if each.is_terminated():
            break
    each.rollback(taken)
    guard.fill()
    masks, expected = guard.bitmask.copy(), engines.bitmask()
    reference.fill(expected, 0)
    assert next_tokens(guard, each) == allowed(expected[0])
    assert not each.failure
    for row, token in enumerate(drafts):
        reference.fill(expected, 0)
        assert allowed(masks[row]) == allowed(expected[0])
        if token == EOS or not reference.accept(token):
            break
    guard.close()


def test_only_a_connection_whose_masks_stay_dear_sits_out_steps(guard):
    pacing, dear, cheap = Pacing(), sequence(guard, None, "dear"), sequence(guard, None, "cheap", caller=BOB)
    dear.cpu_s, cheap.cpu_s = 0.0105, 0.0001
    ran = 0
    for step in range(1000):
        running = [cheap] if pacing.held.get("dear", 0) > step else [cheap, dear]
        ran += len(running) - 1
        pacing.observe(running, step)
        assert "cheap" not in pacing.held
    assert 90 < ran < 115


def test_new_rules_wait_while_abandoned_fills_run_but_other_grammars_load(engines, tmp_path):
    abandoned = 2
    loader = Loader(engines, tmp_path, 1 << 20, lambda: abandoned)

    def load(open_ended):
        file, _ = write_program(tmp_path, "key", Program(Path.SOURCE, LARK, b"", 1, 0, 0, open_ended))
        return loader.load(Handle(file, Path.SOURCE, ALICE, 0.05)).result()

    assert load(open_ended=False) is load(open_ended=False)
    with pytest.raises(Refusal, match="overran"):
        load(open_ended=True)
    abandoned = 1
    assert load(open_ended=True)
    loader.close()
