"""Gathers every replica's metrics into one exposition, so that Prometheus needs only the ingress."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable

from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families

from admission.errors import Refusal
from compile_tier.tasks import SingleFlight
from deployments import calls
from deployments.link.peers import Peer, Peers

_REPLICA_S = 3.0
_REST = 10  # times as long as a scrape took: the route needs no key, so it must not be a way to burn CPU


class Scraper:
    def __init__(self, tiers: list[Peers], deployments: list[str]) -> None:
        self._tiers, self._deployments = tiers, deployments
        self._flight: SingleFlight[dict[bool, bytes]] = SingleFlight()
        self._texts: dict[bool, bytes] = {}
        self._rest_until = 0.0

    async def exposition(self, with_tenants: bool) -> bytes:
        if time.monotonic() >= self._rest_until:
            await asyncio.shield(self._flight.run(None, self._scrape))
        return self._texts[with_tenants]

    async def _scrape(self) -> dict[bool, bytes]:
        began = time.time()
        peers = [peer for tier in self._tiers for peer in tier.live]
        answers = list(zip(peers, await asyncio.gather(*map(_ask, peers)), strict=True))
        start = time.monotonic()
        self._texts = await asyncio.to_thread(self._render, answers, began)
        self._rest_until = start + _REST * (time.monotonic() - start)
        return self._texts

    def _render(self, answers: list[tuple[Peer, list[bytes]]], began: float) -> dict[bool, bytes]:
        answered = Counter(peer.advert.deployment for peer, texts in answers if texts)
        replicas = GaugeMetricFamily("grammargate_replicas", "Replicas that answered.", labels=["deployment"])
        for deployment in self._deployments:
            replicas.add_metric([deployment], answered[deployment])
        age = GaugeMetricFamily("grammargate_scrape_time_seconds", "When these values were asked for.", began)
        families: dict[str, Metric] = {replicas.name: replicas, age.name: age}
        for peer, texts in answers:
            for text, suffix in zip(texts, ("", "/engine"), strict=False):
                origin = {"deployment": peer.advert.deployment, "replica": peer.name + suffix}
                for family in text_string_to_metric_families(text.decode()):
                    merged = families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                    merged.samples += [sample._replace(labels=sample.labels | origin) for sample in family.samples]
        private = [each for each in families.values() if each.name.startswith("grammargate_tenant_")]
        public = generate_latest(_Families(each for each in families.values() if each not in private))
        return {False: public, True: public + generate_latest(_Families(private))}


class _Families(list[Metric]):
    def collect(self) -> Iterable[Metric]:
        return self


async def _ask(peer: Peer) -> list[bytes]:
    try:
        return await asyncio.wait_for(peer.link.call(calls.METRICS, None), _REPLICA_S)
    except (Refusal, TimeoutError):
        return []
