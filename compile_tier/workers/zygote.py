"""The small, single-threaded process that workers are forked from, and the life of each worker.

Run as `python -m compile_tier.workers.zygote MODULE FD`. A fork from here takes milliseconds and starts
with MODULE imported. Nothing here may start a thread or run a torch operation: children would hang.
"""

import ctypes
import gc
import importlib
import os
import pickle
import resource
import signal
import socket
import struct
import sys
import time
from types import ModuleType
from typing import Any, NoReturn

import psutil

HEADER = struct.Struct("!Q")
OUT_OF_MEMORY = 71  # a worker's exit code
IDLE = 19  # the niceness at which a worker runs only on cores that nothing else wants
_PR_SET_PDEATHSIG = 1


def pack(value: object) -> bytes:
    data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return HEADER.pack(len(data)) + data


def receive(sock: socket.socket) -> Any:
    header = sock.recv(HEADER.size, socket.MSG_WAITALL)
    if not header:
        raise EOFError
    return pickle.loads(sock.recv(HEADER.unpack(header)[0], socket.MSG_WAITALL))


def _serve(module: ModuleType, control: socket.socket) -> None:
    while True:
        gc.freeze()  # a collection in a child would copy every page
        match receive(control):
            case "call", function, args:
                getattr(module, function)(*args)
                control.sendall(pack(None))
            case "fork", niceness:
                ours, theirs = socket.socketpair()
                if (pid := os.fork()) == 0:
                    control.close()
                    ours.close()
                    _work(module, theirs, niceness)
                control.sendall(pack(pid))
                socket.send_fds(control, [b"."], [ours.fileno()])
                ours.close()
                theirs.close()
            case "reap", pid:
                _, status, usage = os.wait4(pid, 0)
                control.sendall(pack((os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime)))


def _work(module: ModuleType, sock: socket.socket, niceness: int) -> NoReturn:
    code = 0
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        gc.set_threshold(50_000)  # few jobs then stop for a collection
        gc.enable()
        os.nice(niceness)
        if niceness >= IDLE:  # unlike a nice process, it gives up its core the moment that another wakes
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # engines print callers' text there
        process, (_, hard) = psutil.Process(), resource.getrlimit(resource.RLIMIT_AS)
        born = size = process.memory_info().vms
        while True:
            function, args, cpu_s, memory_bytes = receive(sock)
            resource.setrlimit(resource.RLIMIT_AS, (size + memory_bytes, hard))
            # SIGPROF has no handler, so the kernel ends the process even inside native code.
            signal.setitimer(signal.ITIMER_PROF, cpu_s)
            value, error = None, None
            try:
                value = getattr(module, function)(*args)
            except MemoryError:
                raise
            except Exception as raised:
                error = raised.with_traceback(None)
            signal.setitimer(signal.ITIMER_PROF, 0)
            resource.setrlimit(resource.RLIMIT_AS, (hard, hard))
            size = process.memory_info().vms
            sock.sendall(pack((value, error, time.process_time(), size - born)))
    except MemoryError:
        code = OUT_OF_MEMORY
    finally:
        os._exit(code)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the owner ends it, by closing the socket
    gc.disable()  # for a quicker import; each worker turns it on
    try:
        _serve(importlib.import_module(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
    except (EOFError, ConnectionError):
        os._exit(0)
