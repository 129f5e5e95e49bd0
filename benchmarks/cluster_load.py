"""A light, steady load on a cluster, whose every reply is verified."""

import itertools
import json
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import httpx

from benchmarks.load import CHAT
from benchmarks.servers import Metrics

MODELS = ("a", "b")
HANG_S = 120
_salts = itertools.count(1)


def salt():
    return next(_salts)


def headers(tenant):
    return {"authorization": f"Bearer {tenant}-key"}


def body(model="a", **more):
    return {"model": model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 64, **more}


def tagged(tag):
    properties = {"tag": {"const": tag}, "lit": {"type": "boolean"}}
    return {"structured_outputs": {"json": {"type": "object", "properties": properties, "required": [*properties]}}}


def ask(http, model, tag=None, tokens=300, tenant="app"):
    """Streams a reply under the schema for `tag`, or else `tokens` plain ones, and says how that went."""
    wanted = tagged(tag) if tag else {"max_tokens": tokens, "ignore_eos": True}
    request = body(model, stream=True, stream_options={"include_usage": True}, **wanted)
    try:
        reply = http.post(CHAT, json=request, headers=headers(tenant))
    except httpx.TimeoutException:
        return "HUNG"
    except httpx.TransportError:
        return "connection closed"
    if reply.status_code != 200:
        return str(reply.status_code)
    events = [json.loads(line[6:]) for line in reply.text.split("\n") if line.startswith("data: {")]
    if events and "error" in events[-1]:
        return "error event"
    if not reply.text.endswith("data: [DONE]\n\n") or any(event["model"] != model for event in events):
        return "WRONG"
    if not tag:
        return "ok" if events[-1]["usage"]["completion_tokens"] == tokens else "WRONG"
    text = "".join(choice["delta"].get("content") or "" for event in events for choice in event["choices"])
    with suppress(ValueError):
        if json.loads(text) in ({"tag": tag, "lit": True}, {"tag": tag, "lit": False}):
            return "ok"
    return "WRONG"


@dataclass(frozen=True)
class Result:
    kind: str
    outcome: str
    began: float
    ended: float


class Load:
    """One caller of each kind, and a watch on the cache's size."""

    def __init__(self, url):
        self.results, self.most_cache_bytes = [], 0
        self._url, self._stopped = url, threading.Event()
        kinds = {f"known {model}": lambda http, model=model: ask(http, model, "known") for model in MODELS}
        kinds["new"] = lambda http: ask(http, MODELS[(number := salt()) % 2], f"new{number}")
        kinds["plain"] = lambda http: ask(http, "a")
        self._threads = [threading.Thread(target=self._call, args=each, daemon=True) for each in kinds.items()]
        self._threads.append(threading.Thread(target=self._watch_cache, daemon=True))
        self._kinds = set(kinds)
        for thread in self._threads:
            thread.start()

    def served_since(self, moment):
        return {each.kind for each in self.results if each.began > moment and each.outcome == "ok"} == self._kinds

    def failures(self, since=0.0):
        failed = (each for each in self.results if each.ended > since and each.outcome != "ok")
        return Counter((each.kind, each.outcome) for each in failed)

    def last_failure(self, since):
        return max((each.ended for each in self.results if each.outcome != "ok" and each.ended > since), default=since)

    def stop(self):
        self._stopped.set()
        for thread in self._threads:
            thread.join()

    def _call(self, kind, call):
        with httpx.Client(base_url=self._url, timeout=HANG_S) as http:
            while not self._stopped.wait(0.3):
                began = time.monotonic()
                self.results.append(Result(kind, call(http), began, time.monotonic()))

    def _watch_cache(self):
        with httpx.Client(base_url=self._url, timeout=5) as http:
            while not self._stopped.wait(3):
                with suppress(httpx.HTTPError):
                    metrics = Metrics(http.get("/metrics").raise_for_status().text)
                    held = metrics.total("grammargate_cache_bytes", cache="shard")
                    self.most_cache_bytes = max(self.most_cache_bytes, held)
