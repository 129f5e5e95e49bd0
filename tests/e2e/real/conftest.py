import pytest

from benchmarks.servers import MODEL, TOOLS, free_port, running
from tests.deployments.cpu.adapter import write_adapter


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """The real model, under vLLM's synchronous scheduler."""
    adapter = write_adapter(MODEL, tmp_path_factory.mktemp("adapter"))
    port = free_port()
    lora = ["--enable-lora", "--lora-modules", f"tuned={adapter}"]
    flags = [*TOOLS, *lora, "--api-key", "secret-a", "secret-b", "--grpc-port", port]
    with running("grammargate", MODEL, *flags, key="secret-a") as started:
        started.grpc_port = port
        yield started
