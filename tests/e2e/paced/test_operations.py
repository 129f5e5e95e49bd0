"""What an operator sees, and the faults that one machine can show."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil

from benchmarks import costly
from benchmarks.servers import BIN, Metrics
from tests.e2e.asking import chat, content, eventually, open_stream, refusal, salt


def test_a_request_id_runs_through_the_reply_and_the_log(server):
    reply = server.http.post("/v1/completions", json={"prompt": "Hi"}, headers={"x-request-id": "trace-7"})
    assert reply.headers["x-request-id"] == "trace-7"
    assert "trace-7" in reply.json()["id"]
    assert re.fullmatch(r"admission;dur=[\d.]+, replica;dur=[\d.]+", reply.headers["server-timing"])
    eventually(lambda: "request=trace-7 tenant=main" in server.log.read_text())


def test_only_the_ingress_answers_for_cors(server):
    reply = server.http.post("/v1/completions", json={"prompt": "Hi"}, headers={"origin": "http://page.test"})
    assert reply.headers["access-control-allow-origin"] == "http://page.test"
    assert reply.headers["vary"] == "Origin"


def test_an_id_that_could_forge_a_log_line_is_replaced(server):
    reply = server.http.get("/v1/models", headers={"x-request-id": "x tenant=other"})
    assert re.fullmatch("[0-9a-f]{24}", reply.headers["x-request-id"])


def test_only_an_operator_sees_the_series_that_name_tenants(server):
    chat(server, "other", **costly.ticket(salt()))
    assert server.metric("grammargate_tenant_seconds_total", tenant="other") > 0
    public = Metrics(server.http.get("/metrics", headers={"authorization": "Bearer other"}).text)
    assert public.total("vllm:generation_tokens_total") > 0
    assert not [sample for sample in public.samples if "tenant" in sample.labels]


def test_status_shows_tiers_caches_and_tenants(server):
    chat(server, "other", **costly.ticket(salt()))
    server.metrics()
    shown = subprocess.check_output(
        [BIN / "grammargate", "status", "--url", server.url, "--api-key", "main"], text=True
    )
    assert re.search(r"cache\W+2\b", shown)
    assert all(word in shown for word in ("ingress", "compile", "model", "shard", "other"))


def test_ray_turns_away_a_caller_without_its_token(server):
    (gcs,) = server.processes("gcs_server ")
    (port,) = {each.laddr.port for each in gcs.net_connections() if each.status == psutil.CONN_LISTEN}
    script = f"from ray._raylet import GcsClient; GcsClient('127.0.0.1:{port}').internal_kv_keys(b'', timeout=5)"
    attempt = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert attempt.returncode
    assert "uthenticat" in attempt.stderr


def test_a_corrupt_program_is_never_used_and_is_compiled_again(server):
    fields = {"guided_regex": "corrupt[0-9]", "temperature": 0}
    (engine,) = server.processes("EngineCore")
    (model,) = server.processes("grammargate:model")
    folder = next(
        Path(link)
        for fd in Path(f"/proc/{model.pid}/fd").iterdir()
        if "/shm/grammargate-" in (link := os.path.realpath(fd))
    )
    before = set(folder.iterdir())
    assert server.http.post("/v1/grammars/check", json=fields).status_code == 200
    for file in set(folder.iterdir()) - before:
        file.write_bytes(file.read_bytes()[:-9])
    first = chat(server, **fields)  # it races the refresh that a grammar's second use starts
    assert first.status_code == 503 or content(first).startswith("corrupt")
    assert content(chat(server, **fields)).startswith("corrupt")
    assert engine.is_running()


def test_with_the_compile_tier_and_the_cache_down_known_grammars_are_served(server):
    known = {"temperature": 0, **costly.ticket(salt())}
    expected = content(chat(server, **known))
    for process in server.processes("grammargate:compile") + server.processes("grammargate:cache"):
        process.kill()
    assert content(chat(server, **known)) == expected
    assert chat(server, max_tokens=1).status_code == 200

    def a_new_grammar_is_served():
        reply = chat(server, **costly.ticket(salt()))
        assert reply.status_code == 200 or (reply.status_code == 503 and reply.headers["retry-after"])
        return reply.status_code == 200

    eventually(a_new_grammar_is_served, 120)


def test_a_dead_engine_ends_its_streams_with_an_error_and_is_replaced(server):
    with open_stream(server) as lines:
        server.processes("EngineCore")[0].kill()
        assert '"code":"unavailable"' in list(lines)[-2]
    eventually(lambda: server.http.get("/health").status_code == 503)
    assert refusal(chat(server))[:2] == (503, "unavailable")
    server.wait_until_healthy()
    assert content(chat(server, guided_choice=["back"])) == "back"
    assert len(server.processes("compile_tier.checks")) == 5  # one zygote and its workers: the old ones are gone
