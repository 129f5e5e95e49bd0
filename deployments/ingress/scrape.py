"""Gathers every replica's metrics into one exposition, so that Prometheus needs only the ingress."""

import asyncio
from collections.abc import Iterable

from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families

from admission.errors import Refusal
from deployments import calls
from deployments.link.peers import Peer

_REPLICA_S = 3.0


async def scrape(peers: list[Peer], with_tenants: bool) -> bytes:
    texts = await asyncio.gather(*map(_ask, peers))
    return await asyncio.to_thread(lambda: generate_latest(_Merged(zip(peers, texts, strict=True), with_tenants)))


async def _ask(peer: Peer) -> list[bytes]:
    try:
        return await asyncio.wait_for(peer.link.call(calls.METRICS, None), _REPLICA_S)
    except (Refusal, TimeoutError):
        return []


class _Merged:
    def __init__(self, expositions: Iterable[tuple[Peer, list[bytes]]], with_tenants: bool) -> None:
        self._expositions, self._with_tenants = expositions, with_tenants

    def collect(self) -> Iterable[Metric]:
        up = GaugeMetricFamily("grammargate_replica_up", "Whether it answered.", labels=["deployment", "replica"])
        families: dict[str, Metric] = {up.name: up}
        for peer, texts in self._expositions:
            up.add_metric([peer.advert.deployment, peer.name], bool(texts))
            for text, suffix in zip(texts, ("", "/engine"), strict=False):
                origin = {"deployment": peer.advert.deployment, "replica": peer.name + suffix}
                for family in text_string_to_metric_families(text.decode()):
                    merged = families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                    merged.samples += [
                        sample._replace(labels=sample.labels | origin)
                        for sample in family.samples
                        if self._with_tenants or "tenant" not in sample.labels
                    ]
        return families.values()
