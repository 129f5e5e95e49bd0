"""The `vllm.platform_plugins` entry point.

vLLM calls it while vLLM itself is half imported, so it imports as little of vLLM as it can.
"""

from collections.abc import Callable, Iterable

PLATFORM = "deployments.engine.cpu.platform.KernellessPlatform"

Detector = Callable[[], str | None]


def register() -> str | None:
    from vllm.platforms import builtin_platform_plugins
    from vllm.plugins import PLATFORM_PLUGINS_GROUP, load_plugins_by_group

    plugins = load_plugins_by_group(PLATFORM_PLUGINS_GROUP).values()
    return choose([*builtin_platform_plugins.values(), *(p for p in plugins if p is not register)])


def choose(others: Iterable[Detector]) -> str | None:
    """Claims the machine only if nothing else does: vLLM prefers any plugin to a real GPU."""
    return None if any(map(_activates, others)) else PLATFORM


def _activates(detect: Detector) -> bool:
    try:
        return detect() is not None
    except Exception:  # vLLM, too, counts a detector that raises as inactive
        return False
