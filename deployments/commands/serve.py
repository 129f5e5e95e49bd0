"""`grammargate serve`: the whole application on this machine."""

import json
import multiprocessing
import os
import re
import shlex
import signal
import socket
import ssl
import sys
import threading
import time
import traceback
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import yaml

from admission.config import ConfigError, read_config, validated
from admission.tenants import Tenants
from deployments.embedded import private_machine, start_ray
from deployments.flags import Flags
from deployments.garbage import importing
from deployments.settings import ModelSettings, Settings

_PROGRESS_S = 10


def run(args: Namespace) -> int:
    settings = _settings(args, args.vllm_flags)
    Tenants(settings)
    _stop_on_signals()
    progress = _Progress()
    try:
        with private_machine() as folder:
            progress.say("Starting Ray and reading vLLM's flags")
            # Importing vLLM takes as long as starting Ray, and its memory is of no use here afterwards.
            parser = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
            parsing = parser.submit(_parse, [model.flags for model in settings.models])
            start_ray(folder, args.grpc_port, _unused_port())
            _stop_on_signals()  # Ray has put in a handler of its own
            parsed = parsing.result()
            parser.shutdown()
            _check_exposure(settings, parsed, args.grpc_port)
            progress.say(f"Starting the ingress, cache and compile pool, and loading {parsed[0].model}")
            _deploy(settings, parsed)
            progress.done()
            print(_welcome(parsed[0], keyed=bool(settings.tenants or parsed[0].api_keys)), flush=True)
            while True:
                signal.pause()
    except KeyboardInterrupt:
        print("grammargate: stopped", file=sys.stderr, flush=True)
        os._exit(0)  # Ray's exit handlers would wait for the processes that have just been ended
    except ConfigError as error:
        print(f"grammargate: {error}", file=sys.stderr, flush=True)
        os._exit(2)
    except Exception:
        traceback.print_exc()  # Ray's own hook would first wait a minute for the Ray that has just been ended
        os._exit(1)


def _settings(args: Namespace, vllm_flags: list[str]) -> Settings:
    data = read_config(args.settings) if args.settings else {}
    for assignment in args.set:
        _assign(data, assignment)
    settings = validated(Settings, data)
    if not settings.models and not vllm_flags:
        raise ConfigError("name a model, as in: grammargate serve HuggingFaceTB/SmolLM2-135M-Instruct")
    if settings.ingress_replicas > 1:
        raise ConfigError("ingress_replicas: the embedded mode has one; deploy to a cluster for more")
    # The command line adds to each model's flags. Coming first, its model is where vLLM looks for one.
    names_model = bool(vllm_flags) and not vllm_flags[0].startswith("-")
    if names_model and len(settings.models) > 1:
        raise ConfigError("models: the settings list several, so name none on the command line")
    models = [
        model.model_copy(update={"flags": [*vllm_flags, *model.flags] if names_model else [*model.flags, *vllm_flags]})
        for model in settings.models or [ModelSettings()]
    ]
    # Each compile actor has a core's worth of work, and the model's frontend and engine need two cores.
    most = max(settings.compile_replicas.min, min(settings.compile_replicas.max, len(os.sched_getaffinity(0)) - 2))
    sized = (
        {}
        if "compile_replicas" in data
        else {"compile_replicas": settings.compile_replicas.model_copy(update={"max": most})}
    )
    return settings.model_copy(update={"models": models, **sized})


def _assign(data: dict[str, Any], assignment: str) -> None:
    name, equals, text = assignment.partition("=")
    *path, last = name.split(".")
    node: Any = data
    try:
        for step in path:
            if step == "models":  # the one model of the command line
                node = node.setdefault(step, [{}])[0]
            else:
                node[step] = node.get(step) or {}
                node = node[step]
        node[last] = yaml.safe_load(text)
    except (yaml.YAMLError, AttributeError, TypeError, LookupError):
        equals = ""
    if not equals:
        raise ConfigError(f"--set {name}: expected a setting and its value, as in limits.max_grammar_bytes=16KiB")


def _parse(command_lines: list[list[str]]) -> list[Flags]:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with importing():
        from deployments.engine.arguments import parse

    return [parse(line) for line in command_lines]


def _check_exposure(settings: Settings, parsed: list[Flags], grpc_port: int | None) -> None:
    from deployments.ingress.gate import is_loopback

    listener = parsed[0].listener
    keyed = bool(settings.tenants) or any(flags.api_keys for flags in parsed)
    if grpc_port and not keyed:
        raise ConfigError("--grpc-port: gRPC listens on every interface, so it needs --api-key or tenants.")
    if "ssl_certfile" in listener:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
                listener["ssl_certfile"], listener.get("ssl_keyfile")
            )
        except OSError as error:
            raise ConfigError(f"--ssl-certfile, --ssl-keyfile: {error}") from None
    if "uds" in listener:
        return
    host, port = listener["host"], listener["port"]
    if not (keyed or settings.auth_disabled or is_loopback(host)):
        raise ConfigError(f"--host {host}: beyond loopback, give --api-key, or --set auth_disabled=true.")
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, OverflowError) as error:
        raise ConfigError(f"--host, --port: cannot listen on {host}:{port}: {error}") from None


def _deploy(settings: Settings, parsed: list[Flags]) -> None:
    from ray import serve

    from deployments.app import assemble

    try:
        serve.run(assemble(settings, parsed, embedded=True), name="grammargate")
    except RuntimeError as error:
        deployments = serve.status().applications["grammargate"].deployments.values()
        report = "\n".join(each.message for each in deployments if each.status == "DEPLOY_FAILED")
        causes = re.findall(r"^[\w.]*(?:Error|Exception): .*", report, re.MULTILINE)
        print(report, file=sys.stderr)
        raise ConfigError(f"could not start. {causes[-1] if causes else error}") from None
    time.sleep(1)  # the ingress looks for new replicas twice a second


def _welcome(flags: Flags, keyed: bool) -> str:
    listener = flags.listener
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(listener["host"], listener["host"])
    url = f"http{'s' * ('ssl_certfile' in listener)}://{f'[{host}]' if ':' in host else host}:{listener['port']}"
    body = {
        "model": flags.model,
        "messages": [{"role": "user", "content": "Is the sea salty?"}],
        "structured_outputs": {"choice": ["yes", "no"]},
    }
    socket_option = f"--unix-socket {shlex.quote(listener['uds'])} " if "uds" in listener else ""
    key_option = ' -H "Authorization: Bearer $KEY"' * keyed
    return (
        f"\ngrammargate is serving at {listener.get('uds', url)}. Try:\n\n"
        f"  curl {socket_option}{url}/v1/chat/completions{key_option} -H 'Content-Type: application/json' \\\n"
        f"    -d {shlex.quote(json.dumps(body))}\n"
    )


def _stop_on_signals() -> None:
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)


def _unused_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class _Progress:
    def __init__(self) -> None:
        self._start = time.monotonic()
        self._timer: threading.Timer | None = None

    def say(self, step: str) -> None:
        self.done()
        print(f"grammargate [{time.monotonic() - self._start:3.0f} s] {step}...", file=sys.stderr, flush=True)
        self._timer = threading.Timer(_PROGRESS_S, self.say, [step])
        self._timer.daemon = True
        self._timer.start()

    def done(self) -> None:
        if self._timer:
            self._timer.cancel()
