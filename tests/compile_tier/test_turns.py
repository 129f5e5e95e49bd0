import threading
from concurrent.futures import ThreadPoolExecutor

from compile_tier.spec import Caller
from compile_tier.turns import SharedThreads, in_turns

CALLERS = {"a": Caller("one"), "b": Caller("one", connection="second"), "x": Caller("two"), "w": Caller("three", 2.0)}


def order(waiting, running=""):
    return "".join(in_turns(waiting, running, CALLERS.get))


def test_tenants_take_turns_by_weight_and_what_they_have_running():
    assert order("aaaxx") == "axaxa"
    assert order("aaaxx", running="aa") == "xxaaa"
    assert order("aaawwww") == "wawwawa"


def test_a_tenants_connections_take_turns_and_gain_it_nothing():
    assert order("aaab") == "abaa"
    assert order("abx") == "axb"


def test_a_tenant_fills_only_its_part_of_the_threads_and_a_cancelled_job_never_runs():
    released, ran = threading.Event(), []
    with ThreadPoolExecutor(2) as executor:
        threads = SharedThreads(executor.submit, most=1)
        threads.submit(CALLERS["a"], released.wait)
        jobs = [
            threads.submit(CALLERS[name[0]], lambda name=name: ran.append(name)) for name in ("a1", "a2", "a3", "b")
        ]
        jobs[1].cancel()
        assert isinstance(threads.submit(CALLERS["x"], lambda: 1 / 0).exception(60), ZeroDivisionError)
        assert not ran
        released.set()
        jobs[2].result(60)
    assert (sorted(ran), ran[-1]) == (["a1", "a3", "b"], "a3")
