"""A byte-bounded cache that floods cannot empty. Shards, replicas and engines all use it."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from compile_tier import metrics

V = TypeVar("V")

ENTRY_BYTES = 1024  # charged for an entry's key and bookkeeping, so that tiny entries are bounded too
_PROBATION = 0.2  # the share of the capacity that entries used only once can hold against the others


@dataclass(slots=True)
class _Entry(Generic[V]):
    value: V
    size: int
    tenant: str
    reused: bool
    pins: int = 0


class FairCache(Generic[V]):
    """Evicts entries that were used once before those used again, and from the tenant that holds most."""

    def __init__(self, name: str, capacity: int, on_evict: Callable[[V], None] = lambda _: None) -> None:
        self.size = 0
        self._name, self._on_evict = name, on_evict
        self._hits, self._misses = (metrics.CACHE_LOOKUPS.labels(name, outcome) for outcome in ("hit", "miss"))
        self._entries: dict[str, _Entry[V]] = {}
        self._order: dict[tuple[bool, str], OrderedDict[str, None]] = {}  # by (reused, tenant), oldest first
        self._bytes: Counter[tuple[bool, str]] = Counter()
        metrics.CACHE_BYTES.labels(name).set_function(lambda: self.size)
        self.resize(capacity)

    def get(self, key: str) -> V | None:
        """A lookup that counts as a use."""
        entry = self._entries.get(key)
        if entry is None:
            self._misses.inc()
            return None
        self._hits.inc()
        if entry.reused:
            self._order[True, entry.tenant].move_to_end(key)
        else:
            self._unlink(key)
            entry.reused = True
            self._link(key, entry)
        return entry.value

    def peek(self, key: str) -> V | None:
        entry = self._entries.get(key)
        return None if entry is None else entry.value

    def put(self, key: str, value: V, size: int, tenant: str, *, reused: bool = False) -> bool:
        """Whether there was room. A new value inherits the standing and pins of the one that it replaces."""
        entry = _Entry(value, size + ENTRY_BYTES, tenant, reused)
        old = self._entries.get(key)
        if old is not None:
            self._unlink(key)
            entry.tenant, entry.reused, entry.pins = old.tenant, old.reused or reused, old.pins
        fits = entry.size <= self.capacity and self._make_room(entry.size, entry.reused)
        if kept := (entry if fits else old):
            self._link(key, kept)
        return fits

    def discard(self, key: str) -> None:
        if key in self._entries:
            self._on_evict(self._unlink(key).value)

    def pin(self, key: str, count: int) -> int:
        """Adds `count` pins, which may be negative, and returns how many there are. A pinned entry is never evicted."""
        entry = self._entries[key]
        entry.pins += count
        self._make_room(0, reused=True)
        return entry.pins

    def resize(self, capacity: int) -> None:
        self.capacity = capacity
        metrics.CACHE_CAPACITY.labels(self._name).set(capacity)
        self._make_room(0, reused=True)

    def check_integrity(self) -> None:
        assert self.size == sum(entry.size for entry in self._entries.values()) == self._bytes.total()
        assert self.size <= self.capacity or all(entry.pins for entry in self._entries.values())
        assert sorted(self._entries) == sorted(key for keys in self._order.values() for key in keys)
        for (reused, tenant), keys in self._order.items():
            assert {(self._entries[key].reused, self._entries[key].tenant) for key in keys} == {(reused, tenant)}

    def _make_room(self, size: int, reused: bool) -> bool:
        while self.size + size > self.capacity:
            victim = next(self._victims(size, reused), None)
            if victim is None:
                return False
            self.discard(victim)
        return True

    def _victims(self, incoming: int, reused: bool) -> Iterator[str]:
        once = sum(size for (again, _), size in self._bytes.items() if not again) + (0 if reused else incoming)
        spare_once = once <= _PROBATION * self.capacity
        for group in sorted(self._order, key=lambda group: (group[0] != spare_once, -self._bytes[group])):
            yield from (key for key in self._order[group] if not self._entries[key].pins)

    def _link(self, key: str, entry: _Entry[V]) -> None:
        group = entry.reused, entry.tenant
        self._entries[key] = entry
        self._order.setdefault(group, OrderedDict())[key] = None
        self._bytes[group] += entry.size
        self.size += entry.size

    def _unlink(self, key: str) -> _Entry[V]:
        entry = self._entries.pop(key)
        group = entry.reused, entry.tenant
        del self._order[group][key]
        self._bytes[group] -= entry.size
        self.size -= entry.size
        if not self._order[group]:
            del self._order[group], self._bytes[group]
        return entry
