"""What the drill does to a cluster under load. A step asserts what must hold, and returns what it measured."""

import hashlib
import json
import os
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import httpx
import yaml

from benchmarks import costly
from benchmarks.cluster_load import HANG_S, MODELS, body, headers, salt, tagged
from benchmarks.cluster_nodes import CLUSTER, until
from benchmarks.cluster_site import URL
from benchmarks.load import CHAT
from benchmarks.servers import BIN

_ENDLESS = body(stream=True, max_tokens=8000, ignore_eos=True)


def guards(site, load):
    assert site.cluster.dashboard_status_without_token() == 401
    assert httpx.post(URL + CHAT, json=body(), timeout=HANG_S).status_code == 401
    reply = site.http.post(CHAT, json=body(), headers={"x-request-id": "drill-1"})
    assert reply.headers.get_list("x-request-id") == ["drill-1"] and "admission" in reply.headers["server-timing"]
    chunks = (b" " * (1 << 20) for _ in range(70))
    reply = site.http.post(CHAT, content=chunks, headers={"content-type": "application/json"})
    assert (reply.status_code, reply.json()["error"]["code"]) == (413, "body_too_large")
    for tier in ("ingress", "cache", "compile"):
        assert site.actors(tier) and not site.actors(tier, site.gpu_node) and not site.actors(tier, site.cluster.head)
    assert {engine.nice() for engine in site.gpu_node.processes("EngineCore")} == {os.nice(0)}
    until(lambda: site.metrics().total("grammargate_linked_requests_total"), 30)
    subprocess.run([BIN / "grammargate", "status", "--url", URL, "--api-key", "operator-key"], check=True)


def shared_artifacts(site, load):
    def builds():
        time.sleep(3)  # past the ingress's copy of the last scrape
        return site.metrics().total("grammargate_job_seconds_count", job="build_xgrammar")

    counts = [builds()]
    for model in MODELS:
        site.http.post(CHAT, json=body(model, seed=1, **tagged("shared"))).raise_for_status()
        counts.append(builds())
    assert counts[0] < counts[1] == counts[2], counts


def live_changes(site, load):
    """Adds tenants with limits of their own and grows the pool to 3, then shrinks it to 1."""
    with _undisturbed(site, load):
        for name, limits in {"small": {"max_concurrent_requests": 3, "max_n": 2}, "hog": {}}.items():
            digest = hashlib.sha256(f"{name}-key".encode()).hexdigest()
            site.policy["tenants"][name] = {"key_sha256": digest, "limits": limits}
        _resize(site, 3, 3)
        grown = until(lambda: site.whole(3))
        until(lambda: all(_status(site, "small", n=3) == 400 for _ in range(20)))
        _resize(site, 1, 1)
        shrunk = until(site.whole)
        until(lambda: _at_rest(site))
        return {"1 to 3 s": grown, "3 to 1 s": shrunk}


def bad_change(site, load):
    """A misspelt limit is named, and the old policy stays in force until it is put right."""
    start = time.monotonic()
    site.policy["limits"]["max_nn"] = 1
    try:
        site.deploy()
        until(lambda: "DEPLOY_FAILED" in site.cluster.on_head("serve", "status"))
        assert "limits.max_nn" in site.cluster.on_head("serve", "status")
        _settle(load)
        left = len(site.replicas()["ingress"])
    finally:
        del site.policy["limits"]["max_nn"]
        site.deploy()
    return {"ingress replicas left": left, "whole s": until(site.whole), "failed": _named(load.failures(start))}


def tenant_cap(site, load):
    """Each node's proxy prefers the ingress replica beside it."""
    doors = [f"http://{node.address}:8000{CHAT}" for node in site.cluster.nodes if site.actors("ingress", node)]
    with ExitStack() as streams:
        request = {"json": _ENDLESS, "headers": headers("small"), "timeout": HANG_S}
        statuses = [streams.enter_context(httpx.stream("POST", door, **request)).status_code for door in doors * 5]
    assert len(doors) == 2 and statuses == [200] * 3 + [429] * 7, (doors, statuses)
    until(lambda: _status(site, "small") == 200)


def autoscaling(site, load):
    def ordinary(number):
        fields = {f"f{number}_{index}": {"type": "string", "maxLength": 8} for index in range(4)}
        return {"structured_outputs": {"json": {"type": "object", "properties": fields}}}

    _resize(site, 1, 3)
    most, end = 0, time.monotonic() + 30
    with _flood(site, "hog", costly.long_regex):
        while time.monotonic() < end:
            most = max(most, len(site.actors("compile")))
            time.sleep(0.5)
    until(lambda: _at_rest(site))
    with _flood(site, "app", ordinary):
        started = until(lambda: len(site.actors("compile")) > 1, 60)
        serving = started + until(lambda: len(site.replicas().get("compile", ())) > 1)
    shrunk = until(lambda: _at_rest(site))
    _resize(site, 1, 1)
    assert most < 3, "one tenant's costly grammars drove the pool to its maximum"
    return {"most actors for costly grammars": most, "started s": started, "serving s": serving, "back s": shrunk}


def kill_compile_actor(site, load):
    return _fault(site, load, site.actors("compile")[0].kill, may_fail={"new"})


def kill_shard(site, load):
    return _fault(site, load, site.actors("cache")[0].kill, may_fail=set())


def kill_both_tiers(site, load):
    """Every compile actor and every shard at once."""
    actors = [*site.actors("compile"), *site.actors("cache")]
    measured = _fault(site, load, lambda: [actor.kill() for actor in actors], may_fail={"new"})
    assert all(failure.endswith("503") for failure in measured["failed"]), measured
    return measured


def kill_ingress(site, load):
    return _fault(site, load, site.actors("ingress")[0].kill)


def kill_engine(site, load):
    (engine,) = (each for each in site.actors("model-b")[0].children() if "EngineCore" in " ".join(each.cmdline()))
    with site.http.stream("POST", CHAT, json=_ENDLESS | {"model": "b"}) as stream, ThreadPoolExecutor() as reader:
        text = reader.submit(stream.read)
        measured = _fault(site, load, engine.kill, may_fail={"known b", "new"})
        assert b'"error"' in text.result()[-500:]
    return measured


def kill_cpu_node(site, load):
    return _fault(site, load, _spare_cpu_node(site).kill)


def cut_off_cpu_node(site, load):
    node = _spare_cpu_node(site)
    try:
        return _fault(site, load, node.cut_off)
    finally:
        node.kill()


def redeploy(site, load):
    """A change to the builder's arguments replaces every replica, while a stream is open."""
    old = set().union(*site.replicas().values())
    site.args["models"][0]["target_sequences"] = 100
    with site.http.stream("POST", CHAT, json=_ENDLESS) as stream, ThreadPoolExecutor() as reader:
        text = reader.submit(stream.read)
        measured = _fault(site, load, site.deploy, gone=old)
        assert text.result().endswith(b"data: [DONE]\n\n") and b'"finish_reason":"length"' in text.result()
    assert all(failure.endswith("503") for failure in measured["failed"]), measured
    return measured


def monitoring(site, load):
    """Every panel has data, and every alert evaluates and names only series that exist."""
    panels = json.loads((CLUSTER / "dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "30m") for panel in panels for target in panel["targets"]]
    (group,) = yaml.safe_load((CLUSTER / "alerts.yaml").read_text())["groups"]
    for rule in group["rules"]:
        site.query(rule["expr"])
        queries += [f"last_over_time({name}[30m])" for name in re.findall(r"(?:grammargate_|vllm:)\w+", rule["expr"])]
    with suppress(TimeoutError):
        until(lambda: all(map(site.query, queries)), 30)
    assert not (empty := [query for query in queries if not site.query(query)]), empty
    raised = {each["metric"]["alertname"] for each in site.query("last_over_time(ALERTS[30m])")}
    return {"queries": len(queries), "alerts pending or fired": sorted(raised)}


def silence(site, load):
    """As a node starts, Ray twice asks the kernel for its route to a public address, which sends nothing."""
    tries = {node.home.name: node.unroutable() for node in site.cluster.nodes if node.alive}
    assert max(tries.values()) <= 2, tries
    return {"tries at addresses outside the cluster": tries}


def kill_head(site, load):
    """Last, since nothing recovers. Asks the proxy of a CPU node."""
    node = next(node for node in site.cluster.nodes if site.actors("ingress", node))
    load.stop()
    site.cluster.head.kill()

    def refused():
        with suppress(httpx.TransportError):
            request = {"json": body(**tagged(f"headless{salt()}")), "headers": headers("app"), "timeout": 20}
            return httpx.post(f"http://{node.address}:8000{CHAT}", **request).status_code != 200
        return True

    return {"new grammars served for s": until(refused)}


def _status(site, tenant, **more):
    return site.http.post(CHAT, json=body(max_tokens=1, **more), headers=headers(tenant)).status_code


def _at_rest(site):
    """An actor that has stopped answering may still be a process, which a later step must not pick."""
    return site.whole() and len(site.actors("compile")) == 1


def _resize(site, least, most):
    site.pool.update(min_replicas=least, max_replicas=most)
    site.deploy()


def _spare_cpu_node(site):
    """The node with the compile actor, once there is another for its replicas to move to."""
    site.add_cpu_node().wait_until_started()
    return next(node for node in site.cluster.nodes if site.actors("compile", node))


@contextmanager
def _undisturbed(site, load):
    start, before = time.monotonic(), site.replicas()
    yield
    _settle(load)
    assert site.replicas() | {"compile": None} == before | {"compile": None}, "a replica restarted"
    assert not load.failures(start), load.failures(start)


@contextmanager
def _flood(site, tenant, grammar, callers=16):
    stopped = threading.Event()

    def call():
        while not stopped.is_set():
            if _status(site, tenant, seed=1, **grammar(salt())) != 200:
                stopped.wait(1)

    with ThreadPoolExecutor(callers) as pool:
        calls = [pool.submit(call) for _ in range(callers)]
        try:
            yield
        finally:
            stopped.set()
        for each in calls:
            each.result()


def _settle(load):
    now = time.monotonic()
    until(lambda: load.served_since(now))


def _fault(site, load, cause, may_fail=None, gone=frozenset()):
    """`may_fail` names the kinds of caller that can lose a request. Unset, any can."""
    before, start = site.replicas(), time.monotonic()
    cause()

    def replaced():
        now = site.replicas()
        return now and now != before and not gone & set().union(*now.values()) and site.whole(replicas=now)

    until(replaced, 400)
    whole = time.monotonic() - start
    _settle(load)
    failures = load.failures(start)
    assert may_fail is None or {kind for kind, _ in failures} <= may_fail, failures
    return {
        "last failure s": load.last_failure(start) - start,
        "whole s": whole,
        "slowest request s": max(each.ended - each.began for each in load.results if each.ended > start),
        "failed": _named(failures),
    }


def _named(failures):
    return {f"{kind}: {outcome}": count for (kind, outcome), count in failures.items()}
