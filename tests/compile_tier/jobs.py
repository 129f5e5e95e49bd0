"""Jobs for the tests of the worker pool."""

import ctypes
import os
import pathlib
import re
import time

kept = []


def pid():
    return os.getpid()


def burn(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass
    return os.getpid()


def spin_natively(pid_file):
    pathlib.Path(pid_file).write_text(str(os.getpid()))
    re.match("(a*)*b", "a" * 100)


def wait_for(file, pid_file=None):
    if pid_file:
        pathlib.Path(pid_file).write_text(str(os.getpid()))
    while not os.path.exists(file):
        time.sleep(0.005)


def burn_then_wait(seconds, file, pid_file):
    burn(seconds)
    wait_for(file, pid_file)


def keep(size):
    kept.append(bytearray(size))
    return os.getpid()


def count_kept():
    return len(kept)


def crash():
    ctypes.string_at(0)


def fail():
    raise KeyError("as asked")
