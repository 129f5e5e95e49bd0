"""Reads a command line with vLLM's own parser, and refuses by name what cannot be honoured."""

import pickle
from argparse import Namespace
from collections.abc import Iterator
from typing import NoReturn

from vllm import envs
from vllm.entrypoints.common.cli_args import make_arg_parser, validate_parsed_serve_args
from vllm.utils.argparse_utils import FlexibleArgumentParser

from admission.config import ConfigError
from deployments.flags import Flags, HttpFlags

_REPLICAS = "grammargate scales by replicas; set `replicas` on the model instead"
_CLOSED = "it only serves routes that grammargate keeps closed"
_REFUSED = {
    "headless": _REPLICAS,
    "nnodes": "use --distributed-executor-backend ray for a replica that spans nodes",
    "enable_elastic_ep": _REPLICAS,
    "enable_fault_tolerance": "Serve replaces a replica whose engine fails",
    "grpc": "use --grpc-port, which serves gRPC beside HTTP",
    "scheduler_cls": "grammargate enforces grammars through a scheduler of its own",
    "skip_tokenizer_init": "grammars need a tokenizer",
    "tool_server": "built-in tools keep their state in one replica",
    "enable_ssl_refresh": "certificates are read once, at start-up",
    "log_config_file": "logs go through Ray",
    **dict.fromkeys(
        (
            "tokens_only",
            "enable_scale_out",
            "enable_sleep_mode",
            "enable_tokenizer_info_endpoint",
            "enable_server_load_tracking",
            "enable_offline_docs",
        ),
        _CLOSED,
    ),
}
_PARSING_PARSERS = ("cohere_command3", "cohere_command4", "hf")
_LISTENER = (
    "host", "port", "uds", "root_path", "ssl_keyfile", "ssl_certfile", "ssl_ca_certs", "ssl_cert_reqs",
    "ssl_ciphers", "h11_max_incomplete_event_size",
)  # fmt: skip


class _Parser(FlexibleArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(message)


def parse(argv: list[str]) -> Flags:
    parser = make_arg_parser(_Parser(prog="grammargate serve", usage="grammargate serve [MODEL] [options]"))
    try:
        args = parser.parse_args(argv)
        if problems := [f"--{name.replace('_', '-')}: {why}" for name, why in _unsupported(args, parser)]:
            raise ConfigError("\n".join(f"{problem}." for problem in problems))
        validate_parsed_serve_args(args)
    except (ValueError, TypeError, OSError) as error:
        raise ConfigError(str(error)) from None
    args.model = args.model_tag or args.model

    keys = args.api_key or list(filter(None, [envs.VLLM_API_KEY]))
    http = HttpFlags(
        cors={
            "allow_origins": args.allowed_origins,
            "allow_credentials": args.allow_credentials,
            "allow_methods": args.allowed_methods,
            "allow_headers": args.allowed_headers,
        },
        middleware=args.middleware,
        access_log=not args.disable_uvicorn_access_log and args.uvicorn_log_level in ("trace", "debug", "info"),
        unlogged_paths=[path.strip() for path in (args.disable_access_log_for_endpoints or "").split(",")],
    )
    listener = {name: getattr(args, name) for name in _LISTENER if getattr(args, name) is not None}
    given = [name for name, value in listener.items() if value != parser.get_default(name)]
    listener = {"host": "127.0.0.1", "timeout_keep_alive": envs.VLLM_HTTP_TIMEOUT_KEEP_ALIVE, **listener}
    # The ingress has done these by the time that vLLM's routes see a request.
    inner = {"api_key": [""], "middleware": [], "root_path": None, "enable_request_id_headers": False}
    return Flags(
        model=(args.served_model_name or [args.model])[0],
        namespace=pickle.dumps(Namespace(**vars(args) | inner)),
        api_keys=keys,
        gpus=args.tensor_parallel_size * args.pipeline_parallel_size * args.prefill_context_parallel_size,
        spans_nodes=args.distributed_executor_backend == "ray",
        http=http,
        listener=listener,
        listener_flags=[f"--{name.replace('_', '-')}" for name in given],
    )


def _unsupported(args: Namespace, parser: _Parser) -> Iterator[tuple[str, str]]:
    for name, value in vars(args).items():
        why = _REPLICAS if name.startswith(("data_parallel_", "dp_supervisor_")) else _REFUSED.get(name)
        if why and value != parser.get_default(name):
            yield name, why
    if (args.api_server_count or 1) > 1:
        yield "api_server_count", _REPLICAS
    if args.grpc_port is not None:
        yield "grpc_port", "give it on the command line, or set `grpc_options` in the Serve config"
    if args.h11_max_header_count != parser.get_default("h11_max_header_count"):
        yield "h11_max_header_count", "the ingress does not count headers"
    if args.distributed_executor_backend == "external_launcher":
        yield "distributed_executor_backend", "Serve launches the replicas"
    if args.structured_outputs_config.backend == "outlines":
        yield "structured_outputs_config", "the backend can be auto, xgrammar or guidance"
    for name in ("tool_call_parser", "reasoning_parser"):
        if getattr(args, name) in _PARSING_PARSERS:
            yield (
                name,
                f"`{getattr(args, name)}` parses callers' schemas in the replica, where one could stall all",
            )
