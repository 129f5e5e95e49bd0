"""Scales and breaks a multi-node cluster under load, and reports how it recovered.

python -m benchmarks.cluster_drill [--short | STEP...] [--logs FOLDER]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks import cluster_steps as steps
from benchmarks.cluster_load import Load
from benchmarks.cluster_nodes import isolated, until
from benchmarks.cluster_site import CACHE_BYTES, URL, Site

SHORT = ["guards", "live_changes", "tenant_cap", "kill_compile_actor", "kill_shard", "kill_ingress"]
LONG = [*SHORT, "kill_both_tiers", "shared_artifacts", "autoscaling", "kill_engine", "kill_cpu_node"]
LONG += ["cut_off_cpu_node", "bad_change", "redeploy"]
LAST = ["monitoring", "silence"]


def drill(folder, names):
    """The names of what failed. A step runs even if the one before it failed."""
    start, failed = time.monotonic(), []
    site = Site(folder)
    load = Load(URL)
    until(lambda: load.served_since(start))
    _report("start", start, {})
    for name in names:
        start = time.monotonic()
        try:
            _report(name, start, getattr(steps, name)(site, load) or {})
        except Exception:
            failed.append(name)
            print(f"{name} FAILED\n{traceback.format_exc()}", flush=True)
    load.stop()
    if bad := [failure for failure in load.failures() if failure[1] in ("WRONG", "HUNG")]:
        failed.append(f"replies {bad}")
    if not 0 < load.most_cache_bytes <= CACHE_BYTES:
        failed.append("the cache's cap")
    verified = sum(each.outcome == "ok" for each in load.results)
    print(f"{verified} of {len(load.results)} requests were served and verified")
    print(f"the cache held at most {load.most_cache_bytes:.0f} of {CACHE_BYTES} bytes")
    return failed


def _report(name, start, measured):
    rounded = {key: round(value, 1) if isinstance(value, float) else value for key, value in measured.items()}
    print(f"{name} passed in {time.monotonic() - start:.0f} s {json.dumps(rounded)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"default: {' '.join([*LONG, *LAST, 'kill_head'])}")
    parser.add_argument("--short", action="store_true", help="the steps that the test suite runs")
    parser.add_argument("--logs", help="copy the nodes' logs here at the end")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        failed = drill(args.inside, args.steps or ([*SHORT, *LAST] if args.short else [*LONG, *LAST, "kill_head"]))
        return f"failed: {', '.join(failed)}" if failed else 0
    # Not under TMPDIR: the paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="gg-", dir="/tmp") as folder:
        command = isolated(sys.executable, "-m", __spec__.name, *sys.argv[1:], "--inside", folder)
        try:
            return subprocess.run(command, env=os.environ | {"HF_HUB_OFFLINE": "1", "no_proxy": "*"}).returncode
        finally:
            if args.logs:
                skipped = shutil.ignore_patterns("sockets", "model", "session_latest")
                shutil.copytree(folder, args.logs, symlinks=True, ignore=skipped, dirs_exist_ok=True)


if __name__ == "__main__":
    sys.exit(main())
