"""The model replica: vLLM and its own routes, with grammars that were compiled elsewhere."""

import os

import ray

from compile_tier import metrics
from deployments import calls
from deployments.garbage import collect_by_the_clock, importing
from deployments.link.member import Member
from deployments.scratch import Scratch
from deployments.settings import ModelSettings

# What the deployment sets for itself, so that an operator need not know of it.
_QUIET = {
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
}


class ModelReplica:
    async def __init__(self, flags: bytes, settings: ModelSettings) -> None:  # type: ignore[misc]
        for name, value in (_QUIET | {"VLLM_HOST_IP": ray.util.get_node_ip_address()}).items():
            os.environ.setdefault(name, value)
        os.environ.pop("OMP_NUM_THREADS", None)  # Ray's, set to the replica's logical CPUs
        with importing():
            from deployments.engine.frontend import Frontend  # only now: vLLM reads its environment on import

        self._scratch = Scratch()
        self._member = Member(calls.MODEL)
        self._frontend = Frontend()
        await self._frontend.start(flags, settings, self._scratch.path, self._member)
        metrics.LOAD.set_function(lambda: self._frontend.decoding)
        self._member.server.stream(calls.FORWARD, self._frontend.forward)
        self._member.server.answer(calls.METRICS, self._frontend.metrics)
        self._member.advertise(served=await self._frontend.describe())
        self._member.tasks.spawn(collect_by_the_clock())
        await self._member.join()

    async def check_health(self) -> None:
        await self._frontend.check_health()

    async def record_autoscaling_stats(self) -> dict[str, float]:
        return {"load": self._frontend.decoding}

    async def __del__(self) -> None:
        await self._member.leave()
        await self._frontend.close()
        self._scratch.close()
