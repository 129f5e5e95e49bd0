"""The `grammargate` command. Each subcommand is imported only when it runs."""

import importlib
import sys
from argparse import ArgumentParser

from admission.config import ConfigError


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="grammargate", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)

    serve = commands.add_parser(
        "serve",
        help="serve a model on this machine",
        usage="grammargate serve MODEL [options] [flags of `vllm serve`]",
        epilog="Every other flag goes to vLLM's parser: see `vllm serve --help`.",
        allow_abbrev=False,
    )
    serve.add_argument("--settings", metavar="FILE", help="limits, tenants and tier sizes, in YAML")
    serve.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="override one setting")
    serve.add_argument("--grpc-port", type=int, metavar="PORT", help="also serve gRPC; needs a key")

    check = commands.add_parser("check", help="report how schema files would be enforced")
    check.add_argument("files", nargs="+", metavar="FILE", help="a JSON Schema")
    check.add_argument(
        "--tokenizer",
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a model's name or folder (default: %(default)s)",
    )
    check.add_argument("--example", action="append", default=[], metavar="TEXT", help="an output that must pass")
    check.add_argument("--open", action="store_true", help="let objects have keys that they do not list")
    check.add_argument("--whitespace", choices=["spaced", "compact", "free"], default="spaced")
    check.add_argument("--exact", action="store_true", help="fail if a keyword is checked only at the finish")
    check.add_argument("--settings", metavar="FILE", help="take the limits from a server's settings")
    check.add_argument("--json", action="store_true", help="print one JSON object for each file")

    status = commands.add_parser("status", help="show a running server's tiers, cache and costliest tenants")
    status.add_argument("--url", default="http://127.0.0.1:8000", help="default: %(default)s")
    status.add_argument("--api-key", help="an operator's key (default: $GRAMMARGATE_API_KEY)")
    return parser


def main() -> int:
    parser = _parser()
    args, rest = parser.parse_known_args()
    if rest and args.command != "serve":
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    args.vllm_flags = rest
    try:
        status: int = importlib.import_module(f"deployments.commands.{args.command}").run(args)
    except ConfigError as error:
        print(f"grammargate: {error}", file=sys.stderr)
        return 2
    return status
