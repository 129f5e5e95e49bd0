"""grammargate, deployed from cluster/serve.yaml on four nodes, with simulated GPUs and a Prometheus."""

import json
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import yaml

from benchmarks.cluster_load import HANG_S, MODELS, headers
from benchmarks.cluster_nodes import CLUSTER, HEAD, PATH, Cluster, until
from benchmarks.servers import PACED, Metrics, weightless_model

CACHE_BYTES = 32 << 10
URL = f"http://{HEAD}:8000"
_PROMETHEUS = "127.0.0.1:9090"


class Site:
    def __init__(self, folder):
        model = str(weightless_model(folder / "model"))
        self.config = yaml.safe_load((CLUSTER / "serve.yaml").read_text())
        (application,) = self.config["applications"]
        self.args, live = application["args"], {each["name"]: each for each in application["deployments"]}
        self.policy, self.pool = live["ingress"]["user_config"], live["compile"]["autoscaling_config"]
        self.args["models"] = [
            {"name": name, "flags": [model, *PACED, "--served-model-name", name], "gpu": True} for name in MODELS
        ]
        live["cache"]["user_config"]["max_bytes"] = CACHE_BYTES
        self.pool.update(min_replicas=1, max_replicas=1, downscale_delay_s=5)

        keys = {"GRAMMARGATE_OPERATOR_KEY": "operator-key", "GRAMMARGATE_APP_KEY": "app-key"}
        cache = {"VLLM_CACHE_ROOT": str(Path.home() / ".cache/vllm")}  # it saves each replica an import of vLLM
        self.cluster = Cluster(folder, keys | cache)
        self.gpu_node = self.cluster.add("gpu", "--num-cpus", 8, "--num-gpus", 4)
        for node in (self.gpu_node, self.add_cpu_node(), self.add_cpu_node()):
            node.wait_until_started()
        self.http = httpx.Client(base_url=URL, timeout=HANG_S, headers=headers("operator"))
        self.deploy()
        self._start_prometheus(folder)
        until(self.whole, 600)

    def add_cpu_node(self):
        return self.cluster.add("cpu", "--num-cpus", 3)

    def deploy(self):
        self.cluster.deploy(self.config)

    def metrics(self):
        with suppress(httpx.HTTPError):
            return Metrics(self.http.get("/metrics", timeout=5).raise_for_status().text)
        return Metrics("")

    def replicas(self):
        """The ids of those that answer, by deployment."""
        found = {}
        for sample in self.metrics().samples:
            if sample.name == "grammargate_load" and "/" not in sample.labels["replica"]:
                found.setdefault(sample.labels["deployment"], set()).add(sample.labels["replica"])
        return found

    def whole(self, compilers=1, replicas=None):
        wanted = {"ingress": 2, "cache": 2, "compile": compilers} | {f"model-{name}": 1 for name in MODELS}
        return {name: len(ids) for name, ids in (replicas or self.replicas()).items()} == wanted

    def actors(self, deployment, node=None):
        return (node or self.cluster).processes(f"ServeReplica:grammargate:{deployment}")

    def query(self, expression):
        reply = httpx.get(f"http://{_PROMETHEUS}/api/v1/query", params={"query": expression}, timeout=HANG_S).json()
        assert reply["status"] == "success", (expression, reply)
        return reply["data"]["result"]

    def _start_prometheus(self, folder):
        config = yaml.safe_load((CLUSTER / "prometheus.yaml").read_text())
        config["global"] = {"scrape_interval": "5s", "evaluation_interval": "5s"}
        config["scrape_configs"][0]["static_configs"] = [{"targets": [f"{HEAD}:8000"]}]
        (folder / "prometheus.yaml").write_text(json.dumps(config))
        (folder / "operator.key").write_text("operator-key")
        shutil.copy(CLUSTER / "alerts.yaml", folder)
        flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=series", f"--web.listen-address={_PROMETHEUS}"]
        with (folder / "prometheus.log").open("w") as log:
            subprocess.Popen(["prometheus", *flags], cwd=folder, stdout=log, stderr=log, env={"PATH": PATH})
