"""Starts grammargate or stock vLLM on loopback, for benchmarks and for the end-to-end tests."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BIN = Path(sys.executable).parent
TOOLS = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
PACED = ["--worker-cls", "deployments.engine.cpu.paced.PacedWorker", "--max-num-seqs", "256"]
QUIET = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
COMMANDS = {
    "grammargate": ["grammargate"],
    "serve-run": ["serve"],  # grammargate behind Serve's proxy, as on a cluster; run it under scripts/offline
    "stock": ["vllm"],
    "stock-llguidance": ["vllm", "--structured-outputs-config.backend", "guidance"],
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def model_folder():
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


def weightless_model(folder, vocabulary="49k"):
    """SmolLM2's configuration with no weights, with its own vocabulary or Mistral's Tekken one (131k)."""
    shutil.copytree(model_folder(), folder, ignore=shutil.ignore_patterns("*.safetensors", "*.bin", "onnx", "runs"))
    if vocabulary == "131k":
        import mistral_common
        from transformers.integrations.mistral import convert_tekken_tokenizer

        tokenizer = convert_tekken_tokenizer(str(Path(mistral_common.__file__).parent / "data/tekken_240911.json"))
        tokenizer.chat_template = json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
        tokenizer.eos_token = "</s>"
        for name in ("vocab.json", "merges.txt", "special_tokens_map.json"):
            (folder / name).unlink(missing_ok=True)
        tokenizer.save_pretrained(folder)
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"vocab_size": len(tokenizer)}))
    return folder


class Server:
    def __init__(self, url, process=None, log=None, key=None):
        self.url, self.process, self.log = url, process, log
        self.http = httpx.Client(base_url=url, timeout=120, headers={"authorization": f"Bearer {key}"} if key else {})

    def wait_until_healthy(self, seconds=300):
        start = time.monotonic()
        while time.monotonic() - start < seconds and not (self.process and self.process.poll() is not None):
            with suppress(httpx.TransportError):
                if self.http.get("/health").status_code == 200:
                    return
            time.sleep(0.1)
        raise RuntimeError(f"the server did not start:\n{self.log and self.log.read_text()[-4000:]}")

    def metric(self, name, **labels):
        """The sum over all replicas, from a scrape that began after this call."""
        return self.metrics().total(name, **labels)

    def metrics(self):
        asked = time.time()
        while (found := Metrics(self.http.get("/metrics").text)).total("grammargate_scrape_time_seconds") < asked:
            time.sleep(0.05)
        return found

    def processes(self, title=""):
        found = []
        for each in (root := psutil.Process(self.process.pid), *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                if title in " ".join(each.cmdline()) and each.status() != psutil.STATUS_ZOMBIE:
                    found.append(each)
        return found

    def by_role(self, measure):
        totals = Counter()
        for each in self.processes():
            with suppress(psutil.NoSuchProcess):
                title = " ".join(each.cmdline())
                totals[next((role for mark, role in _MARKS.items() if mark in title), "ray")] += measure(each)
        return totals

    def cpu_seconds(self):
        return self.by_role(lambda process: sum(process.cpu_times()[:2]))

    def wait_until_idle(self):
        """Until its processes use under a fifth of a core, as when no compile is left in the background."""
        for _ in range(600):
            before = self.cpu_seconds().total()
            time.sleep(0.5)
            if self.cpu_seconds().total() - before < 0.1:
                return


_MARKS = {
    "VLLM::": "engine",
    "ProxyActor": "proxy",
    ":ingress": "ingress",
    ":model": "frontend",
    "vllm serve": "frontend",
    ":cache": "cache",
    ":compile": "compile",
    "workbench": "compile",
    "zygote": "checks",
}
ROLES = ["proxy", "ingress", "frontend", "engine", "cache", "compile", "checks", "ray"]


class Metrics:
    def __init__(self, text):
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def total(self, name, **labels):
        return sum(s.value for s in self.samples if s.name == name and labels.items() <= s.labels.items())


@contextmanager
def running(kind, model, *flags, env=None, key=None, wait=True):
    program, *own = COMMANDS[kind]
    port = free_port()
    command = [BIN / program, "serve", model, "--host", "127.0.0.1", "--port", port, *own, *flags]
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as out:
        environment = os.environ | QUIET | (env or {})
        if kind == "serve-run":
            assert list(psutil.net_if_addrs()) == ["lo"], "Ray would listen on the network"
            words = shlex.join(map(str, [model, *flags]))
            port, command = 8000, [BIN / program, "run", "deployments.app:build", f"model={words}"]
            environment |= {"HOME": folder, "RAY_TMPDIR": folder}
        process = subprocess.Popen(
            list(map(str, command)), stdout=out, stderr=out, env=environment, cwd=folder, start_new_session=True
        )
        server = Server(f"http://127.0.0.1:{port}", process, log, key)
        try:
            if wait:
                server.wait_until_healthy()
            yield server
        finally:
            if process.poll() is None:
                family = server.processes()
                process.send_signal(signal.SIGTERM)
                for survivor in psutil.wait_procs(family, timeout=8)[1]:  # a stalled stock engine ignores SIGTERM
                    with suppress(psutil.NoSuchProcess):
                        survivor.kill()
            process.wait()
            server.http.close()
