"""`grammargate status`: a running server's tiers, caches and costliest tenants, read from its metrics."""

import os
import sys
import urllib.request
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable

from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console
from rich.table import Table
from rich.text import Text

from admission.limits import MIB

_TENANTS_SHOWN = 10


class _Metrics:
    def __init__(self, text: str) -> None:
        self._samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def by(self, name: str, label: str, **where: str) -> defaultdict[str, float]:
        sums: defaultdict[str, float] = defaultdict(float)
        for sample in self._samples:
            if sample.name == f"grammargate_{name}" and where.items() <= sample.labels.items():
                sums[sample.labels[label]] += sample.value
        return sums


def run(args: Namespace) -> int:
    """0 if every tier has a replica, else 1."""
    key = args.api_key or os.environ.get("GRAMMARGATE_API_KEY")
    url = args.url.rstrip("/").removesuffix("/v1")
    try:
        request = urllib.request.Request(f"{url}/metrics", headers={"Authorization": f"Bearer {key}"} if key else {})
        with urllib.request.urlopen(request, timeout=15) as reply:
            metrics = _Metrics(reply.read().decode())
    except (OSError, ValueError) as error:
        print(f"grammargate: cannot read {url}/metrics: {error}", file=sys.stderr)
        return 1

    up, load = metrics.by("replicas", "deployment"), metrics.by("load", "deployment")
    _show("Tiers", ("deployment", "replicas", "load"), ((name, f"{up[name]:g}", f"{load[name]:g}") for name in up))
    used, capacity = metrics.by("cache_bytes", "cache"), metrics.by("cache_capacity_bytes", "cache")
    hits, lookups = (
        metrics.by("cache_lookups_total", "cache", outcome="hit"),
        metrics.by("cache_lookups_total", "cache"),
    )
    rates = {name: f"{hits[name] / count:.1%}" for name, count in lookups.items() if count}
    rows = ((name, f"{used[name] / MIB:.1f}", f"{capacity[name] / MIB:g}", rates.get(name, "-")) for name in used)
    _show("Caches", ("level", "MiB used", "MiB cap", "hits"), rows)
    costs = sorted(metrics.by("tenant_seconds_total", "tenant").items(), key=lambda item: -item[1])
    _show("Costliest tenants", ("tenant", "CPU seconds"), ((name, f"{s:.2f}") for name, s in costs[:_TENANTS_SHOWN]))
    if not costs:
        print("No tenant has been charged, or the key is not an operator's.")
    return int(not all(up.values()))


def _show(title: str, columns: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> None:
    table = Table(*columns, title=title, title_justify="left")
    for row in rows:
        table.add_row(*map(Text, row))
    Console().print(table)
