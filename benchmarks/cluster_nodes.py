"""A Ray cluster on one machine. Each node has its own network, processes, /dev/shm and HOME, and no way out."""

import os
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from benchmarks.servers import BIN

CLUSTER = Path(__file__).parent.parent / "cluster"
SUBNET = "10.77.0"
HEAD = f"{SUBNET}.2"
PATH = f"{BIN}:{os.environ['PATH']}:/usr/sbin:/sbin"
# Ending the first process of a process namespace ends all the others, so nothing can be left behind.
_UNSHARE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
_BOOT = """
mount -t tmpfs tmpfs /dev/shm && mount --bind "$HOME/tmp" "$RAY_TMPDIR" || exit
until ip link set eth0 up 2>/dev/null; do sleep 0.05; done
ip link set lo up && ip address add "$3/24" dev eth0 && "$@" &
wait
"""


def isolated(*command):
    """`command`, run as the first process of a network that has no interface."""
    return [*_UNSHARE, *([] if os.getuid() == 0 else ["--map-root-user"]), *map(str, command)]


def can_isolate():
    probe = "ip link add name br0 type bridge && ip link add name v0 type veth peer name v1"
    with suppress(OSError):
        done = subprocess.run(isolated("sh", "-c", probe), env={"PATH": PATH}, capture_output=True)
        return done.returncode == 0
    return False


def until(condition, seconds=240):
    """The seconds that passed until it held."""
    start = time.monotonic()
    while not condition():
        if time.monotonic() - start > seconds:
            raise TimeoutError(f"not so after {seconds} s")
        time.sleep(0.5)
    return time.monotonic() - start


def _ip(words):
    subprocess.run(["ip", *words.split()], check=True, env={"PATH": PATH})


class Node:
    def __init__(self, tier, number, folder, env, flags):
        self.address, self._port = f"{SUBNET}.{number}", f"port{number}"
        self.home = folder / f"{tier}{number}"
        (self.home / "tmp").mkdir(parents=True)
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")
        start = [CLUSTER / "start-node", tier, self.address, *([] if tier == "head" else [HEAD]), *flags]
        command = [*_UNSHARE, "bash", "-c", _BOOT, "boot", *map(str, start), "--object-store-memory", "100000000"]
        with (self.home / "log").open("w") as log:
            # Linux shares the cores evenly between sessions, so a busy node does not starve the others.
            own = env | {"HOME": str(self.home)}
            self._process = subprocess.Popen(
                command, env=own, stdout=log, stderr=log, cwd=self.home, start_new_session=True
            )
        pid = self._process.pid
        until(lambda: os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net"))
        _ip(f"link add name {self._port} master br0 up type veth peer name eth0 netns {pid}")

    @property
    def alive(self):
        return self._process.poll() is None

    def wait_until_started(self):
        log = self.home / "log"
        until(lambda: "Ray runtime started" in log.read_text() or not self.alive)
        assert self.alive, log.read_text()

    def processes(self, title):
        found = []
        for each in psutil.Process(self._process.pid).children(recursive=True) if self.alive else ():
            with suppress(psutil.NoSuchProcess):
                if title in " ".join(each.cmdline()):
                    found.append(each)
        return found

    def unroutable(self):
        """How often the node has tried an address outside the cluster."""
        names, values = Path(f"/proc/{self._process.pid}/net/snmp").read_text().splitlines()[:2]
        return int(values.split()[names.split().index("OutNoRoutes")])

    def cut_off(self):
        _ip(f"link set {self._port} nomaster")

    def kill(self):
        self._process.kill()
        self._process.wait()


class Cluster:
    """Make it only in a process that `isolated` started."""

    def __init__(self, folder, env):
        assert os.getpid() == 1 and list(psutil.net_if_stats()) == ["lo"], "not in a network of its own"
        self.folder, self.nodes = folder, []
        (folder / "tmp").mkdir()
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        own = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "VLLM_"))}
        private = {"HOME": str(folder), "RAY_TMPDIR": str(folder / "tmp"), "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        self._env = own | private | env | {"PATH": PATH, "HF_HUB_OFFLINE": "1"}
        for words in ("link set lo up", "link add name br0 up type bridge", f"address add {SUBNET}.1/24 dev br0"):
            _ip(words)
        self.head = self.add("head")
        self.head.wait_until_started()

    def add(self, tier, *flags):
        self.nodes.append(Node(tier, len(self.nodes) + 2, self.folder, self._env, flags))
        return self.nodes[-1]

    def processes(self, title):
        return [each for node in self.nodes for each in node.processes(title)]

    def on_head(self, *command):
        """The dashboard, which takes deployments, listens only on the head's loopback."""
        enter = ["nsenter", "--net", "--target", self.head._process.pid]
        env = self._env | {"RAY_AUTH_MODE": "token", "RAY_USAGE_STATS_ENABLED": "0"}
        done = subprocess.run(list(map(str, [*enter, *command])), env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def deploy(self, config):
        (path := self.folder / "serve.yaml").write_text(yaml.safe_dump(config))
        self.on_head("serve", "deploy", path)

    def dashboard_status_without_token(self):
        ask = "import httpx; print(httpx.get('http://127.0.0.1:8265/api/serve/applications/').status_code)"
        return int(self.on_head(sys.executable, "-c", ask))
