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
from compile_tier.spec import Caller, Kind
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


def sequence(guard, matcher, file="file", stops=(EOS,), caller=ALICE, open_ended=False, narrowed=False):
    return Sequence(
        file, Handle(file, Path.ARTIFACT, True, open_ended, 0, caller, 0.05), lambda: matcher, stops, guard, narrowed
    )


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
    assert (twin.fills, guard.still_running(ALICE.tenant)) == (0, 1)

    fill_all(guard, [sequences[0], sequences[3]])  # an innocent now has the row that the abandoned fill will write
    released.set()
    while guard.still_running(ALICE.tenant):
        time.sleep(0.001)
    assert list(guard.bitmask[:2, 0]) == [1, 3]


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def test_an_overrun_spares_another_tenant_on_the_same_grammar(guard):
    sequences = [sequence(guard, Fake(1, lambda: burn(0.3))), sequence(guard, Fake(2), caller=BOB)]
    fill_all(guard, sequences)
    assert [bool(each.failure) for each in sequences] == [True, False]


def test_slow_masks_within_the_budget_cannot_add_up_in_one_step(engines):
    guard, samples = Guard(engines.bitmask(65)), [Fake(1, lambda: burn(0.04)) for _ in range(64)]
    sequences = [*(sequence(guard, each) for each in samples), sequence(guard, Fake(2), "cheap")]
    fill_all(guard, sequences)
    assert 5 < sum(each.fills for each in samples) < 32
    assert [bool(each.failure) for each in sequences[-2:]] == [True, False]
    guard.close()


def test_abandoned_fills_do_not_pile_up_and_bar_only_their_tenants_own_rules(guard):
    released = threading.Event()

    def hang():
        burn(0.06)
        released.wait()

    hanging = [Fake(1, hang) for _ in range(6)]
    sequences = [sequence(guard, each, f"file{index}", open_ended=True) for index, each in enumerate(hanging)]
    sequences += [sequence(guard, Fake(2)), sequence(guard, Fake(3), caller=BOB, open_ended=True)]
    fill_all(guard, sequences)
    released.set()
    assert [each.fills for each in hanging] == [1, 1, 1, 1, 0, 0]
    assert [each.failure and each.failure.reason for each in sequences[4:]] == [Reason.OVER_SHARE] * 2 + [None] * 2


def test_a_token_forced_by_sampling_options_is_refused_before_it_is_sent(guard, loaded):
    each = sequence(guard, loaded([EOS]), narrowed=True)
    assert not each.accept_tokens("", [C])
    assert each.accept_tokens("", [A])


def test_a_fill_that_is_slow_but_burns_no_cpu_fails_nobody(guard):
    waiting = sequence(guard, Fake(7, lambda: time.sleep(0.15)))
    fill_all(guard, [waiting])
    assert (waiting.failure, guard.bitmask[0, 0]) == (None, 7)


def test_a_load_that_fails_under_a_running_prompt_fails_its_sequence_with_the_cause(guard):
    def load():
        raise Refusal(Reason.UNAVAILABLE, "corrupt")

    each = Sequence("", Handle("", Path.ARTIFACT, True, False, 0, ALICE, 0.05), load, [EOS], guard, False)
    fill_all(guard, [each])
    assert each.failure.reason is Reason.UNAVAILABLE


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
    dear.cpu_s, cheap.cpu_s = 0.003, 0.0001
    ran = 0
    for step in range(1000):
        running = [cheap] if pacing.held.get("dear", 0) > step else [cheap, dear]
        ran += len(running) - 1
        pacing.observe(running, step)
        assert "cheap" not in pacing.held
    assert 330 < ran < 450


def test_neither_samples_nor_new_connections_multiply_the_allowance(guard):
    pacing, samples = Pacing(), [sequence(guard, None, f"sample{index}") for index in range(128)]
    for each in samples:
        each.cpu_s = 0.00045
    pacing.observe(samples, 0)
    assert len(pacing.held) > 32

    pacing = Pacing()
    for step in range(20):
        fresh = sequence(guard, None, f"request{step}", caller=Caller("alice", connection=str(step)))
        fresh.cpu_s = 0.02
        pacing.observe([fresh], step)
    assert "request19" in pacing.held


def test_slow_loads_delay_no_quick_one_and_no_other_tenants(engines, tmp_path):
    released = threading.Event()

    class Stalling:
        def load(self, program):
            return released.wait() if program.compile_ms else engines.load(program)

    loader = Loader(Stalling(), tmp_path, 1 << 20)

    def load(key, caller, slow, stalls):
        file, _ = write_program(tmp_path, key, Program(Path.SOURCE, LARK, b"", 1, stalls, 0))
        return loader.load(Handle(file, Path.SOURCE, True, False, 100 * slow, caller, 0.05))

    stalled = [load(str(index), ALICE, slow=True, stalls=1) for index in range(20)]
    try:
        assert load("quick", ALICE, False, 0).result(60) is load("quick", ALICE, False, 0).result(60)
        assert load("other", BOB, True, 0).result(60)
    finally:
        released.set()
    assert all(each.result(60) for each in stalled)
    loader.close()
