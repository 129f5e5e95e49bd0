"""Every change that a replica makes to vLLM's frontend. tests/deployments/test_hooks.py pins each."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any
from urllib.parse import quote

from vllm import sampling_params
from vllm.parser import ParserManager
from vllm.parser.abstract_parser import DelegatingParser
from vllm.tool_parsers import structural_tag_registry, utils
from vllm.tool_parsers.tool_strict_level import ToolStrictLevel
from vllm.v1.structured_output import backend_xgrammar

from compile_tier.turns import SharedThreads, settle
from deployments.engine.exchange import CURRENT
from deployments.engine.seam import BACKEND

_INLINE_BYTES = 2048  # of a body, whose prompt then costs less than a trip to another thread


def install() -> None:
    _parse_no_grammar()
    _enforce_forced_tools()
    _keep_each_tools_references()
    _follow_parsers()


def share_renderer(renderer: Any, cost_follows_size: bool) -> None:
    """Prompts are tokenized on a few threads in order of arrival, so one batch could hold up everybody's.

    `cost_follows_size` unless a small body can bring a chat template or a sparse tensor.
    """
    executor = renderer._executor
    submit = executor.submit
    threads = SharedThreads(submit, most=max(executor._max_workers // 2, 1))

    def submit_in_turn(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        work, exchange = partial(function, *args, **kwargs), CURRENT.get(None)
        if exchange is None:
            return submit(work)
        if cost_follows_size and len(exchange.forward.admitted.body) <= _INLINE_BYTES:
            settle(future := Future[Any](), work)
            return future
        return threads.submit(exchange.forward.caller, work)

    executor.submit = submit_in_turn


def _parse_no_grammar() -> None:
    """vLLM parses grammars on its event loop to validate them. Here only a compile worker does."""

    def name_backend(params: Any, *_: Any) -> None:
        if params.structured_outputs is not None:
            params.structured_outputs._backend = BACKEND

    sampling_params.SamplingParams._validate_structured_outputs = name_backend
    backend_xgrammar.validate_xgrammar_grammar = lambda _: None
    sampling_params.MAX_STRUCTURED_OUTPUT_JSON_NESTING = 1 << 20  # admission has applied the configured limit


def _enforce_forced_tools() -> None:
    """vLLM drops the parameters of tools that are not strict. Marking them in the request would change the prompt."""
    resolve = structural_tag_registry.resolve_tool_strictness

    def resolve_strictly(tools: Any, tool_choice: Any, level: Any) -> Any:
        resolved = resolve(tools, tool_choice, level if tool_choice == "auto" else ToolStrictLevel.PARAMETER)
        return resolved and [_taking_an_object(tool) for tool in resolved]

    structural_tag_registry.resolve_tool_strictness = resolve_strictly
    utils._params_or_empty_object = _object_schema


def _taking_an_object(tool: Any) -> Any:
    if hasattr(tool, "function"):
        return tool.model_copy(update={"function": _taking_an_object(tool.function)})
    if "parameters" in type(tool).model_fields:
        return tool.model_copy(update={"parameters": _object_schema(tool.parameters)})
    return tool


def _object_schema(parameters: dict[str, Any] | None) -> dict[str, Any]:
    return {"type": "object", **(parameters or {"properties": {}, "additionalProperties": False})}


def _keep_each_tools_references() -> None:
    """vLLM pools the `$defs` of all tools, which breaks on a shared name and on any other kind of reference."""
    embed = utils._get_tool_schema_from_name_and_params

    def embed_in_own_scope(name: str, parameters: dict[str, Any] | None) -> Any:
        return embed(name, {"$id": f"urn:tool:{quote(name)}", **_object_schema(parameters)})

    utils._get_tool_schema_from_name_and_params = embed_in_own_scope
    utils._get_tool_schema_defs = lambda _: {}


def _follow_parsers() -> None:
    get_parser = ParserManager.get_parser

    def get_followed_parser(*args: Any, **kwargs: Any) -> Any:
        parser = get_parser(*args, **kwargs)
        return parser and _followed(parser)

    ParserManager.get_parser = get_followed_parser


def _followed(parser: Any) -> type:
    """The finish check reads a reply with the request's own parser, which must leave constrained text alone."""
    composed = parser.__base__ is DelegatingParser and parser.__module__ == ParserManager.__module__

    class Followed(parser):
        def __new__(cls, *_: Any, **__: Any) -> Any:
            """Some tool parsers take any JSON object for a call, even in a request that has no tools."""
            exchange = CURRENT.get(None)
            constraint = exchange and exchange.forward.admitted.constraint
            return object.__new__(
                Toolless if composed and constraint and constraint.param and not constraint.tools else cls
            )

        def adjust_request(self, request: Any) -> Any:
            if exchange := CURRENT.get(None):
                exchange.parser, exchange.request = self, request
                exchange.asked = request.extract_structured_outputs()
            return super().adjust_request(request)

        def extract_reasoning(self, model_output: str, request: Any) -> Any:
            """Some reasoning parsers take text with no end marker for reasoning, even if the prompt had one."""
            exchange = CURRENT.get(None)
            if composed and exchange and exchange.masked_from_start:
                return None, model_output
            return super().extract_reasoning(model_output, request)

    class Toolless(Followed):
        tool_parser_cls = None

    return Followed
