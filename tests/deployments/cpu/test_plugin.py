from collections.abc import Callable
from typing import Any

import pytest

from deployments.engine.cpu.flags import PACED_WORKER, REAL_WORKER
from deployments.engine.cpu.plugin import PLATFORM, choose, register

NGRAM = {"method": "ngram", "num_speculative_tokens": 2}


def test_claims_a_machine_that_nothing_else_does() -> None:
    assert choose([lambda: None, lambda: None]) == PLATFORM


def test_stands_aside_for_any_other_platform() -> None:
    assert choose([lambda: None, lambda: "vllm.platforms.cuda.CudaPlatform"]) is None


def test_a_detector_that_raises_has_found_nothing() -> None:
    assert choose([lambda: str(1 / 0)]) == PLATFORM


@pytest.mark.slow
@pytest.mark.usefixtures("start_engine")
def test_asks_vllms_own_detectors_and_other_plugins(monkeypatch: pytest.MonkeyPatch) -> None:
    from vllm import platforms, plugins

    assert register() == PLATFORM
    with monkeypatch.context() as patch:
        patch.setitem(platforms.builtin_platform_plugins, "cuda", lambda: "some.Platform")
        assert register() is None
    installed = {"grammargate": register, "other": lambda: "some.Platform"}
    monkeypatch.setattr(plugins, "load_plugins_by_group", lambda group: installed)
    assert register() is None


@pytest.fixture
def configure(start_engine: object, model: str) -> Callable[..., Any]:
    from vllm import EngineArgs

    return lambda **flags: EngineArgs(model=model, **flags).create_engine_config()


@pytest.mark.slow
def test_defaults_to_the_real_model_with_its_whole_context(configure: Callable[..., Any]) -> None:
    config = configure()
    assert config.parallel_config.worker_cls == REAL_WORKER
    assert config.model_config.max_model_len == 8192
    assert config.scheduler_config.enable_chunked_prefill
    assert not config.scheduler_config.async_scheduling


@pytest.mark.slow
def test_keeps_flags_that_were_given(configure: Callable[..., Any]) -> None:
    config = configure(worker_cls="other.Worker", async_scheduling=True, max_num_batched_tokens=999)
    assert config.parallel_config.worker_cls == "other.Worker"
    assert config.scheduler_config.async_scheduling
    assert config.scheduler_config.max_num_batched_tokens == 999


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "flags"),
    [
        ("--tensor-parallel-size", {"tensor_parallel_size": 3}),
        ("--pipeline-parallel-size", {"pipeline_parallel_size": 2}),
        ("--quantization", {"quantization": "fp8"}),
        ("--kv-cache-dtype", {"kv_cache_dtype": "fp8"}),
        ("--enable-prefix-caching", {"enable_prefix_caching": True}),
        ("--runner", {"runner": "pooling"}),
        ("--speculative-config", {"speculative_config": NGRAM}),
        ("--speculative-config", {"speculative_config": NGRAM, "worker_cls": "other.Worker"}),
        ("--speculative-config", {"speculative_config": {"method": "eagle"}, "worker_cls": PACED_WORKER}),
    ],
)
def test_refuses_by_name(configure: Callable[..., Any], flag: str, flags: dict[str, Any]) -> None:
    with pytest.raises(ValueError, match=flag):
        configure(**flags)
