"""A vLLM platform that needs none of vLLM's compiled kernels.

vLLM imports this module while it is itself half imported, so the rest of vLLM is imported late.
"""

import os
from functools import cache, wraps
from typing import Any

import torch
from vllm.platforms.cpu import CpuPlatform

from deployments.engine.cpu import flags


class KernellessPlatform(CpuPlatform):
    @property
    def supported_dtypes(self) -> list[torch.dtype]:
        """What `--dtype auto` chooses from. Without instructions for it, bfloat16 is slower than float32."""
        features = torch.cpu.get_capabilities()
        native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
        return [torch.bfloat16, torch.float32] if native else [torch.float32]

    @classmethod
    def pre_register_and_update(cls, parser: Any = None) -> None:
        _settle_flags_first()

    @classmethod
    def apply_config_platform_defaults(cls, vllm_config: Any) -> None:
        from vllm.config import CompilationMode

        vllm_config.compilation_config.mode = CompilationMode.NONE

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        if vllm_config.parallel_config.worker_cls == "auto":
            vllm_config.parallel_config.worker_cls = flags.REAL_WORKER
        # vLLM would otherwise want cores of its own for each worker process.
        os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")

    @classmethod
    def uses_standalone_cpu_model_runner(cls) -> bool:
        return False  # that runner's refusals name no flags, and rule out simulated speculation

    @classmethod
    def import_kernels(cls) -> None:
        pass

    @classmethod
    def register_triton_kernel_overrides(cls) -> None:
        pass

    @classmethod
    def update_block_size_for_backend(cls, vllm_config: Any) -> None:
        pass


@cache
def _settle_flags_first() -> None:
    """A platform's own hooks run after vLLM fills in defaults, too late to tell what was asked for."""
    from vllm.engine.arg_utils import EngineArgs

    create_model_config = EngineArgs.create_model_config

    @wraps(create_model_config)
    def settled(args: Any) -> Any:
        flags.settle(args)
        model_config = create_model_config(args)
        flags.settle_for_model(args, model_config)
        return model_config

    EngineArgs.create_model_config = settled
