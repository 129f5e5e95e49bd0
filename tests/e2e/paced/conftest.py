import hashlib
import json

import pytest

from benchmarks.servers import PACED, TOOLS, free_port, running, weightless_model

CACHE_BYTES, STORE_BYTES, ENGINE_BYTES = 256 << 10, 2 << 20, 8 << 20


def tenant(key, **settings):
    return {"key_sha256": hashlib.sha256(key.encode()).hexdigest(), **settings}


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """A simulated GPU and small caches, under vLLM's asynchronous scheduler, with speculative decoding."""
    folder = tmp_path_factory.mktemp("paced")
    settings = {
        "cache": {"max_bytes": CACHE_BYTES},
        "models": [{"store_bytes": STORE_BYTES, "engine_bytes": ENGINE_BYTES}],
        "tenants": {
            "main": tenant("main", operator=True),
            "other": tenant("other"),
            "hog": tenant("hog"),
            "small": tenant("small", limits={"max_grammar_bytes": "16KiB", "max_concurrent_requests": 2}),
        },
    }
    (folder / "settings.json").write_text(json.dumps(settings))
    port = free_port()
    speculation = json.dumps({"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_max": 2})
    flags = [*PACED, *TOOLS, "--async-scheduling", "--speculative-config", speculation, "--served-model-name", "smol"]
    flags += ["--settings", folder / "settings.json", "--grpc-port", port, "--allowed-origins", '["http://page.test"]']
    with running(
        "grammargate", weightless_model(folder / "model"), *flags, env={"STEP_MS": "3"}, key="main"
    ) as started:
        started.grpc_port = port
        yield started
