"""What the builder asks of Ray."""

from types import SimpleNamespace

import pytest
from ray import serve

from admission.config import ConfigError
from deployments import app
from deployments.autoscaling import by_reported_load
from deployments.flags import Flags, HttpFlags
from deployments.settings import Settings


def flags(model="m", gpus=1):
    return Flags(model, b"", [], gpus, False, HttpFlags({}, [], False, []), {}, [])


def deployments(settings, *parsed):
    ingress = app.assemble(Settings.model_validate(settings), list(parsed), embedded=False)._bound_deployment
    tiers = [each._bound_deployment for each in ingress.init_args if isinstance(each, serve.Application)]
    return {each.name: each for each in (ingress, *tiers)}


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_replica_with_at_most_one_gpu_needs_no_placement_group(gpus):
    assert app.placement(gpus, spans_nodes=False) == {"ray_actor_options": {"num_cpus": 0, "num_gpus": gpus}}


def test_a_tensor_parallel_replica_holds_all_its_gpus_on_one_node():
    placed = app.placement(4, spans_nodes=False)
    assert (placed["placement_group_bundles"], placed["placement_group_strategy"]) == ([{"GPU": 4}], "STRICT_PACK")
    assert placed["ray_actor_options"]["num_gpus"] == 4


def test_a_replica_that_spans_nodes_leaves_one_bundle_to_each_of_its_workers():
    placed = app.placement(16, spans_nodes=True)
    assert [bundle["GPU"] for bundle in placed["placement_group_bundles"]] == [1] * 16
    assert placed["placement_group_strategy"] == "PACK" and "num_gpus" not in placed["ray_actor_options"]


@pytest.mark.parametrize("gpus", [0, 1, 2, 16])
@pytest.mark.parametrize("spans_nodes", [False, True])
def test_serve_accepts_every_placement(gpus, spans_nodes):
    serve.deployment(type("Replica", (), {}), **app.placement(gpus, spans_nodes))


def test_models_share_the_tiers_and_only_the_tiers_are_held_to_cpu_nodes():
    models = [{"gpu": True}, {"name": "big", "gpu": True}]
    built = deployments({"models": models, "cpu_node_labels": {"tier": "cpu"}}, flags("a"), flags("b", gpus=2))
    selectors = {name: each.ray_actor_options.get("label_selector") for name, each in built.items()}
    tiers = {name: {"tier": "cpu"} for name in ("ingress", "compile", "cache")}
    assert selectors == tiers | {"model": None, "model-big": None}
    assert built["model-big"]._replica_config.placement_group_bundles == [{"GPU": 2}]


@pytest.mark.parametrize("present", [0, 2])
def test_before_ray_has_started_a_model_takes_a_gpu_if_the_machine_has_one(monkeypatch, present):
    monkeypatch.setattr("torch.cuda.device_count", lambda: present)
    assert deployments({"models": [{}]}, flags())["model"].ray_actor_options["num_gpus"] == min(present, 1)


def test_two_models_under_one_name_are_refused():
    with pytest.raises(ConfigError, match="same served model name"):
        deployments({"models": [{}, {}]}, flags(), flags())


@pytest.mark.parametrize(("loads", "wanted"), [({"a": 4, "b": 3}, 3), ({"a": 0, "b": 0}, 0), ({}, 2)])
def test_the_autoscaler_follows_reported_load_and_holds_still_without_any(loads, wanted):
    config = SimpleNamespace(target_ongoing_requests=3)
    context = SimpleNamespace(aggregated_metrics={"load": loads}, target_num_replicas=2, config=config)
    assert by_reported_load(context)[0] == wanted
