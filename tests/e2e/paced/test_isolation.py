from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest

from benchmarks import costly
from benchmarks.heavy import HEAVY
from compile_tier.planner import LANES
from tests.e2e.asking import CHAT, HI, chat, content, events, eventually, open_stream, path_of, refusal, salt
from tests.e2e.paced.conftest import CACHE_BYTES, ENGINE_BYTES, STORE_BYTES

COSTLY = costly.SLOW_TO_PARSE | costly.SLOW_TO_COMPILE | costly.SLOW_TO_MASK


def compile_workers_are_idle(server):
    processes = server.processes("workbench")
    whole = len(processes) == 1 + sum(lane.workers for lane in LANES)
    return whole and all(each.status() == psutil.STATUS_SLEEPING for each in processes)


@pytest.mark.parametrize("name", COSTLY)
def test_a_costly_grammar_is_answered_or_refused_while_others_go_on(server, name):
    with open_stream(server) as lines, ThreadPoolExecutor() as threads:
        asked = threads.submit(chat, server, temperature=0, max_tokens=40, **COSTLY[name](salt()))
        while not asked.done():
            assert server.http.get("/health").status_code == 200
            assert all('"choices"' in next(lines) for _ in range(10))
        reply = asked.result()
    if reply.status_code != 200:
        _, code, param = refusal(reply)
        assert code == "overloaded" or param.startswith("structured_outputs."), reply.text  # the first, if starved
    eventually(lambda: compile_workers_are_idle(server))


@pytest.mark.parametrize("name", HEAVY)
@pytest.mark.parametrize("temperature", [1, 0])
def test_a_heavy_but_legitimate_request_is_served(server, name, temperature):
    reply = chat(server, max_tokens=16, temperature=temperature, **HEAVY[name](salt()))
    assert reply.status_code == 200, reply.text


def test_identical_concurrent_requests_compile_once(server):
    eventually(lambda: compile_workers_are_idle(server))
    fields, before = costly.person(salt()), server.metric("grammargate_job_seconds_count", job="build_llguidance")
    with ThreadPoolExecutor(16) as threads:
        replies = list(threads.map(lambda _: chat(server, temperature=0, max_tokens=1, **fields), range(16)))
    assert {reply.status_code for reply in replies} == {200}
    assert server.metric("grammargate_job_seconds_count", job="build_llguidance") == before + 1


def test_a_mask_that_overruns_ends_only_its_request_and_is_remembered(server):
    fields = {"max_tokens": 400, "ignore_eos": True, **costly.late_ambiguous_ebnf(salt())}
    with open_stream(server, "hog", guided_regex="[a-z]+", ignore_eos=False, min_tokens=8000) as innocent:
        *chunks, last = events(chat(server, "hog", stream=True, **fields))
        assert all('"choices"' in next(innocent) for _ in range(100))
    assert (last["error"]["code"], last["error"]["param"]) == ("mask_overrun", "structured_outputs.grammar")
    assert {chunk["choices"][0]["finish_reason"] for chunk in chunks} == {None}
    # llguidance gets its turn, and then nothing is left.
    assert refusal(chat(server, "hog", **fields))[:2] == (422, "mask_overrun")
    assert refusal(chat(server, "hog", **fields))[:2] == (400, "grammar_too_costly")


def test_a_tenant_whose_mask_held_up_another_gets_a_429_for_new_grammars(server):
    with open_stream(server, "other"):
        overran = chat(server, "hog", max_tokens=400, **costly.late_ambiguous_ebnf(salt()))
    assert refusal(overran)[1] == "mask_overrun"
    reply = chat(server, "hog", **costly.ticket(salt()))
    assert refusal(reply) == (429, "over_share", None)
    assert int(reply.headers["retry-after"]) > 0
    assert chat(server, "other", **costly.ticket(salt())).status_code == 200


def test_drafts_are_rolled_back_so_that_speculation_keeps_to_the_grammar(server):
    drafted = server.metric("vllm:spec_decode_num_draft_tokens_total")
    for seed in (None, 1):
        assert content(chat(server, guided_regex="(1,2,){6}1,3", seed=seed)) == "1,2," * 6 + "1,3"
    assert server.metric("vllm:spec_decode_num_draft_tokens_total") > drafted


def test_a_flood_of_unique_schemas_stays_within_every_cap_and_evicts_no_working_set(server):
    known = costly.ticket(salt())
    eventually(lambda: path_of(chat(server, "other", **known)) == "xgrammar_artifact")
    with ThreadPoolExecutor(8) as threads:
        for _ in range(4):
            flood = threads.map(lambda _: chat(server, max_tokens=1, **costly.person(salt())), range(200))
            assert {reply.status_code for reply in flood} == {200}
            held = server.metrics()
            assert CACHE_BYTES / 2 < held.total("grammargate_cache_bytes", cache="shard") <= CACHE_BYTES
            assert held.total("grammargate_cache_bytes", cache="replica") <= STORE_BYTES
            assert held.total("grammargate_cache_bytes", cache="engine") <= ENGINE_BYTES
    assert path_of(chat(server, "other", **known)) == "xgrammar_artifact"
    for level in ("replica", "engine"):
        misses = {"cache": level, "outcome": "miss"}
        name = "grammargate_cache_lookups_total"
        assert server.metric(name, **misses) == held.total(name, **misses)


def test_a_tenant_at_its_cap_gets_a_429_and_a_disconnect_frees_its_slot_and_sequence(server):
    with open_stream(server, "small"), open_stream(server, "small"):
        reply = chat(server, "small")
        assert refusal(reply) == (429, "too_many_requests", None)
        assert reply.headers["retry-after"] == "1"
    eventually(lambda: chat(server, "small", max_tokens=1).status_code == 200)
    eventually(lambda: server.metric("grammargate_load") == server.metric("vllm:num_requests_running") == 0)


def test_a_tenant_does_not_wait_behind_anothers_backlog(server):
    backlog = {"prompt": ["Hi"] * 8, "n": 128, "max_tokens": 150, "stream": True, "stream_interval": 1000}
    with server.http.stream("POST", "/v1/completions", json=backlog):
        eventually(lambda: server.metric("vllm:num_requests_waiting") > 512)
        assert chat(server, "other", max_tokens=1).status_code == 200
        assert server.metric("grammargate_load") > 256  # in order of arrival, only the last batch would be left


def test_ebnf_runs_on_xgrammar_from_its_first_request(server):
    grammar = f'root ::= word "s{salt()}"\nword ::= [a-z]+'  # llguidance's greedy lexer would swallow the "s"
    assert [path_of(chat(server, guided_grammar=grammar, max_tokens=1)) for _ in range(2)] == ["xgrammar_artifact"] * 2


def test_a_job_that_nobody_waits_for_is_dropped(server):
    dropped = server.metric("grammargate_kills_total", cause="dropped")

    def a_caller_leaves_and_its_job_is_killed():
        with suppress(httpx.ReadTimeout):  # on a slow machine, before the job has begun
            server.http.post(CHAT, json={"messages": HI, "temperature": 0, **costly.long_regex(salt())}, timeout=0.5)
        return server.metric("grammargate_kills_total", cause="dropped") > dropped

    eventually(a_caller_leaves_and_its_job_is_killed)
