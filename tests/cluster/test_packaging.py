"""Installed outside the checkout. There is no network, so the dependencies are borrowed from this environment."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from benchmarks import servers
from benchmarks.cluster_load import tagged
from benchmarks.cluster_nodes import CLUSTER
from benchmarks.load import CHAT
from tests.cluster import needs

ROOT = CLUSTER.parent
UV = shutil.which("uv") or ROOT / ".uv/bin/uv"

pytestmark = pytest.mark.slow


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=ROOT)
    (built,) = folder.glob("*.whl")
    return built


def git_url(folder):
    """A repository of the working tree as it is, without what git ignores."""
    git = [needs.tool("git"), f"--git-dir={folder}/repository.git", "-c", "user.name=t", "-c", "user.email=t@t.test"]
    run(*git, "init", "--bare", cwd=folder)
    run(*git, "--work-tree=.", "add", ".", cwd=ROOT)
    run(*git, "--work-tree=.", "commit", "--no-gpg-sign", "--message", "Snapshot", cwd=ROOT)
    return f"git+file://{folder}/repository.git"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_serves_a_schema(tmp_path, monkeypatch, source):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv, borrowed = tmp_path / "venv", Path(sysconfig.get_path("purelib"))
    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    packages = venv / os.path.relpath(borrowed, sys.prefix)
    for entry in borrowed.iterdir():
        if "grammargate" not in entry.name and entry.name != "__pycache__":
            (packages / entry.name).symlink_to(entry)
    python, flags = venv / "bin/python", ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache"]
    run(UV, "pip", "install", "--python", python, *flags, source(tmp_path), cwd=tmp_path)
    assert run(python, "-c", "import deployments; print(deployments.__file__)", cwd=tmp_path).startswith(str(venv))

    monkeypatch.setattr(servers, "BIN", venv / "bin")
    with servers.running("grammargate", servers.weightless_model(tmp_path / "model"), *servers.PACED) as server:
        request = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 64, "seed": 1, **tagged("packed")}
        reply = server.http.post(CHAT, json=request).raise_for_status()
    assert json.loads(reply.json()["choices"][0]["message"]["content"])["tag"] == "packed"
    assert "xgrammar_artifact" in reply.headers["server-timing"]
