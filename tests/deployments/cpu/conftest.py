"""Engines that run inside the test process. vLLM is imported late, so that the fast tests do without it."""

from collections.abc import Callable, Iterator
from typing import Any

import pytest


@pytest.fixture(scope="module")
def model() -> str:
    return "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def start_engine(model: str) -> Iterator[Callable[..., Any]]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
        patch.setenv("STEP_MS", "0")
        from vllm import LLM, envs
        from vllm.platforms import current_platform

        if type(current_platform).__name__ != "KernellessPlatform":
            pytest.skip("the plugin stands aside on this machine")
        engines = []

        def start(**flags: Any) -> Any:
            engines.append(LLM(**{"model": model, **flags}))
            return engines[-1]

        yield start
        for engine in engines:
            engine.llm_engine.engine_core.shutdown()
        envs.disable_envs_cache()  # an engine freezes vLLM's view of the environment
