import subprocess
import sys

import pytest

from benchmarks.cluster_nodes import CLUSTER
from tests.cluster import needs


@pytest.mark.slow
def test_a_cluster_under_load_takes_live_changes_and_recovers_from_killed_actors():
    needs.namespaces()
    needs.tool("prometheus")
    command = [sys.executable, "-m", "benchmarks.cluster_drill", "--short"]
    done = subprocess.run(command, cwd=CLUSTER.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
