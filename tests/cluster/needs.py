"""What these tests need from the machine."""

import os
import shutil

import pytest

from benchmarks.cluster_nodes import PATH, can_isolate


def _lacking(what):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(what)


def tool(name):
    return shutil.which(name, path=PATH) or _lacking(f"needs {name}: install it, or run cluster/fetch-tools")


def namespaces():
    if not can_isolate():
        _lacking("needs to make network and process namespaces, with unshare and ip")
