"""The Serve application: `serve run deployments.app:build model=NAME`, or `import_path` in a Serve config."""

from typing import Any

import ray
from ray import serve

from admission.config import ConfigError, validated
from deployments import calls
from deployments.autoscaling import autoscaling
from deployments.cache import CacheActor
from deployments.compiler import CompileActor
from deployments.flags import Flags
from deployments.garbage import importing
from deployments.ingress.deployment import AsgiIngress, Ingress
from deployments.model import ModelReplica
from deployments.node import guard_the_coming_node, require_guarded_node
from deployments.settings import ModelSettings, Settings

_JOBS_PER_COMPILER = 3
_DRAIN_S = 600.0
_COMMON = {
    "graceful_shutdown_wait_loop_s": 0.1,
    "health_check_period_s": 2.0,
    "max_constructor_retry_count": 3,
    "logging_config": {"enable_access_log": False, "log_level": "WARNING"},
}


class ClusterIngress(Ingress):
    """Sits behind Serve's proxy, and so refuses to start where that is unguarded."""

    async def __init__(self, *args: Any) -> None:  # type: ignore[misc]
        require_guarded_node()
        await super().__init__(*args)


def build(args: dict[str, Any]) -> Any:
    """`args` are the settings. `model` is short for one entry of `models`, with that text as its flags."""
    with importing():
        from deployments.engine.arguments import parse  # here, so that only the builder's process imports vLLM

    given = dict(args)
    if "model" in given:
        given["models"] = [{"flags": given.pop("model")}, *given.get("models", [])]
    settings = validated(Settings, given)
    if not settings.models:
        raise ConfigError("models: name at least one")
    parsed = [parse(model.flags) for model in settings.models]
    for flags in parsed:
        for flag in flags.listener_flags:
            raise ConfigError(f"{flag}: on a cluster, Serve's proxy listens; set its `http_options` instead.")
    if not ray.is_initialized():  # `serve run`, which starts Ray next if it finds none
        guard_the_coming_node()
    return assemble(settings, parsed, embedded=False)


def assemble(settings: Settings, parsed: list[Flags], embedded: bool) -> Any:
    policy = settings.policy().with_api_keys(key for flags in parsed for key in flags.api_keys)
    names = [_model_name(model, index) for index, model in enumerate(settings.models)]
    for what, values in (("name", names), ("served model name", [flags.model for flags in parsed])):
        if len(set(values)) < len(values):
            raise ConfigError(f"models: two have the same {what}")

    def on_cpu_nodes(name: str, actor: type, cpus: float, **options: Any) -> Any:
        # One machine has to fit every tier, so there they share its cores and reserve none.
        placement = {"num_cpus": 0 if embedded else cpus, "label_selector": settings.cpu_node_labels}
        return serve.deployment(actor, name=name, ray_actor_options=placement, **_COMMON, **options)

    compile_pool = on_cpu_nodes(
        calls.COMPILE,
        CompileActor,
        cpus=settings.compile_cpus,
        autoscaling_config=autoscaling(settings.compile_replicas, _JOBS_PER_COMPILER, up_s=2.0, down_s=60.0),
        graceful_shutdown_timeout_s=60.0,
    )
    cache = on_cpu_nodes(
        calls.CACHE,
        CacheActor,
        cpus=0,
        num_replicas=settings.cache.shards,
        user_config={"max_bytes": int(settings.cache.max_bytes)},
        graceful_shutdown_timeout_s=60.0,
    )
    ingress = on_cpu_nodes(
        calls.INGRESS,
        AsgiIngress if embedded else serve.ingress()(ClusterIngress),
        cpus=0,
        num_replicas=settings.ingress_replicas,
        user_config=policy.model_dump(mode="json"),
        max_ongoing_requests=4096,
        max_queued_requests=1024,
        backpressure_config={"retry_after_s": 1},
        graceful_shutdown_timeout_s=_DRAIN_S,
    )
    models = [_model(*each, embedded) for each in zip(names, settings.models, parsed, strict=True)]
    listener = parsed[0].listener if embedded else None
    return ingress.bind(names, parsed[0].http, listener, compile_pool.bind(), cache.bind(), *models)


def _model_name(model: ModelSettings, index: int) -> str:
    suffix = model.name or (index + 1 if index else None)
    return f"{calls.MODEL}-{suffix}" if suffix else calls.MODEL


def _model(name: str, model: ModelSettings, flags: Flags, embedded: bool) -> Any:
    available = _available_gpus()
    gpus = flags.gpus if model.gpu or (model.gpu is None and available) else 0
    if embedded and gpus * model.replicas.min > available:
        raise ConfigError(f"{flags.model} needs {gpus * model.replicas.min} GPUs, and there are {available:g}.")
    options = _COMMON | placement(gpus, flags.spans_nodes) | ({"max_constructor_retry_count": 1} if embedded else {})
    deployment = serve.deployment(
        ModelReplica,
        name=name,
        autoscaling_config=autoscaling(model.replicas, model.target_sequences, up_s=10.0, down_s=600.0),
        graceful_shutdown_timeout_s=_DRAIN_S,
        **options,
    )
    return deployment.bind(flags.namespace, model.model_copy(update={"flags": []}))  # the flags may hold keys


def _available_gpus() -> float:
    """The cluster's, or this machine's under `serve run`, which builds the application before it joins Ray."""
    if ray.is_initialized():
        return float(ray.cluster_resources().get("GPU", 0))
    import torch

    return float(torch.cuda.device_count())


def placement(gpus: int, spans_nodes: bool) -> dict[str, Any]:
    """vLLM's workers are the replica's children and need its GPUs on one node, unless they are Ray actors."""
    if spans_nodes and gpus:
        bundles = [{"GPU": 1, "CPU": 1}] + [{"GPU": 1}] * (gpus - 1)
        actor, strategy = {"num_cpus": 1}, "PACK"
    elif gpus > 1:
        bundles, actor, strategy = [{"GPU": gpus}], {"num_cpus": 0, "num_gpus": gpus}, "STRICT_PACK"
    else:
        return {"ray_actor_options": {"num_cpus": 0, "num_gpus": gpus}}
    return {
        "ray_actor_options": actor,
        "placement_group_bundles": bundles,
        "placement_group_strategy": strategy,
    }
