"""Every metric. A label's values come from an enum or from the operator's settings, never from a request."""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)

REQUESTS = Counter("grammargate_requests", "Requests answered.", ["route", "status"])
LINKED_REQUESTS = Counter("grammargate_linked_requests", "Requests that came from a proxy over a link.")
REFUSALS = Counter("grammargate_refusals", "Requests refused, or ended by an error.", ["reason"])
LOAD = Gauge("grammargate_load", "What a replica is scaled on: compile jobs, or decoding sequences.")
JOB_SECONDS = Histogram(
    "grammargate_job_seconds", "CPU time of a job in a killable worker.", ["pool", "job"], buckets=_SECONDS
)
QUEUE_WAIT = Histogram("grammargate_queue_wait_seconds", "A job's wait for a worker.", ["pool"], buckets=_SECONDS)
KILLS = Counter("grammargate_kills", "Workers ended during a job.", ["pool", "cause"])
CACHE_BYTES = Gauge("grammargate_cache_bytes", "Bytes held.", ["cache"])
CACHE_CAPACITY = Gauge("grammargate_cache_capacity_bytes", "Bytes that may be held.", ["cache"])
CACHE_LOOKUPS = Counter("grammargate_cache_lookups", "Lookups, by outcome.", ["cache", "outcome"])
GRAMMAR_RUNS = Counter("grammargate_grammar_runs", "Requests, by how their grammar ran.", ["path"])
MASK_SECONDS = Histogram("grammargate_mask_seconds", "Time to fill one step's masks.", buckets=_SECONDS)
FINISH_CHECKS = Counter("grammargate_finish_checks", "Finished replies checked.", ["outcome"])
TENANT_SECONDS = Counter("grammargate_tenant_seconds", "CPU time charged to a tenant.", ["tenant", "work"])
