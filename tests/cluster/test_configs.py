"""The files in cluster/ are valid, and agree with each other and with the code."""

import re
import subprocess
import tomllib
from importlib.metadata import version

import kubernetes_validate
import pytest
import yaml
from ray.serve.config import AutoscalingConfig
from ray.serve.schema import ServeDeploySchema

from admission.config import validated
from admission.policy import Policy
from admission.request import Route
from benchmarks.cluster_nodes import CLUSTER
from deployments import calls
from deployments.autoscaling import autoscaling
from deployments.node import NODE_ENVIRONMENT
from deployments.settings import CacheSize, Replicas, Settings

SERVE = yaml.safe_load((CLUSTER / "serve.yaml").read_text())
(APPLICATION,) = SERVE["applications"]
NODE_ENV = dict(re.findall(r"^(\w+)=(.*)$", (CLUSTER / "node.env").read_text(), re.MULTILINE))
KINDS = {each["kind"]: each for each in yaml.safe_load_all((CLUSTER / "rayservice.yaml").read_text())}
RAY = KINDS["RayService"]["spec"]["rayClusterConfig"]
GROUPS = {"head": RAY["headGroupSpec"]} | {each["groupName"]: each for each in RAY["workerGroupSpecs"]}
KUBERNETES = "1.33"


def container(group):
    (only,) = GROUPS[group]["template"]["spec"]["containers"]
    return only


def test_serve_and_grammargate_both_accept_the_serve_config():
    ServeDeploySchema.model_validate(SERVE)
    assert set(SERVE) <= set(ServeDeploySchema.model_fields)  # Serve ignores other keys
    validated(Settings, APPLICATION["args"])
    live = {each["name"]: each for each in APPLICATION["deployments"]}
    assert validated(Policy, live[calls.INGRESS]["user_config"]).tenants
    validated(CacheSize, live[calls.CACHE]["user_config"])
    pool = live[calls.COMPILE]["autoscaling_config"]
    AutoscalingConfig(**pool)
    assert pool == autoscaling(Replicas(min=pool["min_replicas"], max=pool["max_replicas"]), 3, 2, 60)


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"RayService"}))
def test_kubernetes_accepts_each_of_its_own_objects(kind):
    kubernetes_validate.validate(KINDS[kind], KUBERNETES, strict=True)


@pytest.mark.parametrize("group", GROUPS)
def test_kubernetes_accepts_each_pod_and_would_refuse_a_misspelt_one(group):
    pod = {"apiVersion": "v1", "kind": "Pod", **GROUPS[group]["template"]}
    kubernetes_validate.validate(pod, KUBERNETES, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(pod | {"spec": pod["spec"] | {"volume": []}}, KUBERNETES, strict=True)


def test_the_ray_service_repeats_the_serve_config_and_the_nodes_environment():
    assert yaml.safe_load(KINDS["RayService"]["spec"]["serveConfigV2"]) == SERVE
    assert KINDS["ConfigMap"]["data"] == NODE_ENV
    assert NODE_ENVIRONMENT.items() <= NODE_ENV.items()
    assert (RAY["rayVersion"], RAY["authOptions"]) == (version("ray"), {"mode": "token"})
    for group in GROUPS:
        assert {"configMapRef": {"name": KINDS["ConfigMap"]["metadata"]["name"]}} in container(group)["envFrom"]
        assert container(group)["image"] == f"grammargate:{version('grammargate')}"


def test_the_cpu_tiers_and_the_keys_go_to_the_group_that_has_no_gpu():
    def having(quality):
        return [group for group in GROUPS if quality(group)]

    assert having(lambda group: GROUPS[group]["labels"] == APPLICATION["args"]["cpu_node_labels"]) == ["cpu"]
    assert having(lambda group: {"secretRef": {"name": "grammargate-keys"}} in container(group)["envFrom"]) == ["cpu"]
    assert having(lambda group: "nvidia.com/gpu" in container(group)["resources"]["limits"]) == ["gpu"]


@pytest.mark.parametrize("group", GROUPS)
def test_each_pod_has_sized_shared_memory_and_falls_under_the_network_policy(group):
    template = GROUPS[group]["template"]
    (mount,) = (each["name"] for each in container(group)["volumeMounts"] if each["mountPath"] == "/dev/shm")
    (volume,) = (each["emptyDir"] for each in template["spec"]["volumes"] if each["name"] == mount)
    assert volume["medium"] == "Memory" and volume["sizeLimit"].endswith("Gi")
    assert template["metadata"]["labels"] == KINDS["NetworkPolicy"]["spec"]["podSelector"]["matchLabels"]


def test_only_the_api_is_exposed_and_only_behind_tls():
    ingress = KINDS["Ingress"]["spec"]
    (rule,) = ingress["rules"]
    assert [each["hosts"] for each in ingress["tls"]] == [[rule["host"]]]
    service = {"name": "grammargate-serve-svc", "port": {"number": SERVE["http_options"]["port"]}}
    assert all(each["backend"]["service"] == service for each in rule["http"]["paths"])
    paths = tuple(each["path"] for each in rule["http"]["paths"])
    assert all(route.startswith(paths) for route in Route)
    assert not any(private.startswith(paths) for private in ("/metrics", "/-/routes"))
    assert "Service" not in KINDS and GROUPS["head"]["serviceType"] == "ClusterIP"


def test_the_image_copies_every_package_and_nothing_that_is_ignored():
    root = CLUSTER.parent
    lines = re.findall(r"^COPY (.*) \S+$", (CLUSTER / "Dockerfile").read_text(), re.MULTILINE)
    copied = {source for line in lines for source in line.split()}
    wheel = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    assert copied >= {*wheel["packages"], "pyproject.toml", "README.md"}
    kept = (root / ".dockerignore").read_text().splitlines()
    assert all((root / source).exists() and f"!{source.partition('/')[0]}" in kept for source in copied)


def test_start_node_will_not_start_without_a_token():
    done = subprocess.run([CLUSTER / "start-node", "head", "127.0.0.1"], env={"PATH": "/bin"}, capture_output=True)
    assert done.returncode == 2 and b"RAY_AUTH_TOKEN" in done.stderr
