"""The private folder through which a replica hands programs to its engine."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from pathlib import Path

_ROOT = Path("/dev/shm")
_PREFIX = "grammargate-"


class Scratch:
    """Locked for as long as its owner lives, so that what a killed owner leaves can be told apart and swept."""

    def __init__(self) -> None:
        sweep()
        unlocked = Path(tempfile.mkdtemp(prefix=f".{_PREFIX}", dir=_ROOT))
        self._lock = os.open(unlocked, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self.path = unlocked.rename(_ROOT / unlocked.name.removeprefix("."))

    def close(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._lock)


def sweep() -> None:
    for folder in _ROOT.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            lock = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
