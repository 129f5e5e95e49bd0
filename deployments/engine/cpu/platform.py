"""A vLLM platform that needs none of vLLM's compiled kernels."""

from typing import Any

from vllm.platforms.cpu import CpuPlatform

REAL_WORKER = "deployments.engine.cpu.worker.TransformersWorker"


class KernellessPlatform(CpuPlatform):
    @classmethod
    def import_kernels(cls) -> None:
        pass

    @classmethod
    def uses_standalone_cpu_model_runner(cls) -> bool:
        return True

    @classmethod
    def update_block_size_for_backend(cls, vllm_config: Any) -> None:
        pass

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        if vllm_config.parallel_config.worker_cls == "auto":
            vllm_config.parallel_config.worker_cls = REAL_WORKER
        vllm_config.scheduler_config.async_scheduling = False
        vllm_config.cache_config.enable_prefix_caching = False
