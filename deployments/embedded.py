"""A private Ray on this machine, which calls nobody, admits nobody, and leaves nothing behind."""

import ctypes
import logging
import os
import secrets
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil

from admission.limits import MIB
from deployments import scratch

_PR_SET_CHILD_SUBREAPER = 36
_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # else Ray finds its address by way of a public one
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",  # Ray's ports run code for whoever reaches them
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # else, under `uv run`, each worker builds an environment of its own
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}
_DEFAULTS = {
    "RAY_worker_niceness": "0",  # by default Ray runs its workers, and so the engine, at 15
    "RAY_DEDUP_LOGS": "0",
    "RAY_COLOR_PREFIX": "0",
    "PYTHONWARNINGS": "ignore:This API is deprecated",  # one part of Ray warning another
    "RAY_SERVE_LOG_TO_STDERR": "0",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_enable_metrics_collection": "false",  # the ingress serves ours and vLLM's
}
_GRPC_SERVICE = "deployments.ingress.grpc_messages.add_servicer"


@contextmanager
def private_machine() -> Iterator[str]:
    """Yields the folder that takes every temporary file. Enter it before Ray or vLLM is imported."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # so that an orphan stays this process's descendant
    # Not under TMPDIR: the paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="gg-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        os.environ.update(_DEFAULTS | dict(os.environ) | _ENVIRONMENT)
        os.environ.update(RAY_AUTH_TOKEN=secrets.token_hex(32), TMPDIR=folder, RAY_TMPDIR=folder)
        try:
            yield folder
        finally:
            for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(each, signal.SIG_IGN)
            shared = _shared_memory_of_descendants()
            _end_descendants()
            for path in shared:
                path.unlink(missing_ok=True)
            scratch.sweep()


def start_ray(folder: str, grpc_port: int | None, unused_port: int) -> None:
    import ray
    from ray import serve
    from ray._private.node import Node

    # Neither process is needed, and the dashboard's asks cloud metadata addresses even with usage reports off.
    with mock.patch.object(Node, "start_api_server"), mock.patch.object(Node, "start_monitor"):
        ray.init(
            address="local",
            include_dashboard=False,
            object_store_memory=128 * MIB,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    serve.start(
        proxy_location="HeadOnly" if grpc_port else "Disabled",
        http_options={"host": "127.0.0.1", "port": unused_port},
        grpc_options={"port": grpc_port, "grpc_servicer_functions": [_GRPC_SERVICE]} if grpc_port else None,
        logging_config={"log_level": "WARNING", "enable_access_log": False},
    )


def _shared_memory_of_descendants() -> list[Path]:
    """Python's semaphores and buffers. The process that would remove them dies with its Ray worker."""
    inodes = set()
    for process in psutil.Process().children(recursive=True):
        with suppress(OSError):
            maps = Path(f"/proc/{process.pid}/maps").read_text(errors="replace").splitlines()
            inodes |= {int(line.split()[4]) for line in maps if "/dev/shm/" in line}
    entries = (entry for entry in os.scandir("/dev/shm") if entry.name.startswith(("sem.mp-", "psm_")))
    return [Path(entry) for entry in entries if entry.inode() in inodes]


def _end_descendants() -> None:
    """SIGTERM first, so that vLLM's workers can release their GPUs."""
    ending = signal.SIGTERM
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(ending)
        psutil.wait_procs(descendants, timeout=2)
        ending = signal.SIGKILL
