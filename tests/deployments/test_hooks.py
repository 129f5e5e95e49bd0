"""What grammargate assumes about the pinned vLLM. Hooks are global, so they are tried in a process of their own."""

import multiprocessing
import re
import threading
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from benchmarks.servers import MODEL
from compile_tier.spec import Caller
from tests.admission.cases import schema_of_depth

pytestmark = pytest.mark.slow
HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def hooked():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _install) as process:
        yield lambda function, *args: process.submit(function, *args).result()


def _install():
    from deployments.engine import hooks

    hooks.install()


def _tool(name, parameters):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def _derive(parser_name, fields):
    """The grammar that vLLM's frontend ends with, and its calls into XGrammar's parsers."""
    import xgrammar
    from transformers import AutoTokenizer
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.parser import ParserManager

    from deployments.engine.exchange import CURRENT

    constraint = SimpleNamespace(param="structured_outputs" in fields, tools=fields.get("tools"))
    CURRENT.set(exchange := SimpleNamespace(forward=SimpleNamespace(admitted=SimpleNamespace(constraint=constraint))))
    parsers = dict.fromkeys(
        ("from_json_schema", "from_regex", "from_ebnf", "from_lark", "from_structural_tag"), mock.DEFAULT
    )
    with mock.patch.multiple(xgrammar.Grammar, **parsers) as spies:
        request = ChatCompletionRequest(messages=HI, **fields)
        parser = ParserManager.get_parser(tool_parser_name=parser_name, enable_auto_tools=True)
        parser(AutoTokenizer.from_pretrained(MODEL), request.tools).adjust_request(request)
        params = request.to_sampling_params(1, {})
        params._validate_structured_outputs(None, None, None)
    grammar = params.structured_outputs
    return grammar.json or grammar.structural_tag, exchange.asked, sum(spy.call_count for spy in spies.values())


def test_the_frontend_parses_no_grammar_and_takes_the_configured_depth(hooked):
    form = {"type": "structural_tag", "format": {"type": "json_schema", "json_schema": schema_of_depth(120)}}
    assert hooked(_derive, "hermes", {"response_format": form})[2] == 0


def test_a_schema_folded_into_strict_tools_is_kept_for_the_finish_check(hooked):
    tool = {"type": "function", "function": {"name": "f", "parameters": {}, "strict": True}}
    tag, asked, parses = hooked(_derive, "hermes", {"tools": [tool], "structured_outputs": {"json": {"const": 7}}})
    assert ("tool_call" in tag, asked.json, parses) == (True, {"const": 7}, 0)


def test_a_forced_tool_keeps_its_parameters_and_takes_an_object(hooked):
    fields = {"tools": [_tool("f", {"required": ["needed"]})], "tool_choice": "required"}
    assert '{"type": "object", "required": ["needed"]}' in hooked(_derive, "hermes", fields)[0]


def test_tools_that_share_a_definitions_name_each_keep_their_own(hooked):
    from compile_tier.schemas.validator import Validator

    def parameters(value):
        return {"properties": {"a": {"$ref": "#/$defs/A"}}, "$defs": {"A": {"const": value}}}

    fields = {"tools": [_tool("f", parameters(1)), _tool("g", parameters(2))], "tool_choice": "required"}
    validator = Validator(hooked(_derive, "xlam", fields)[0])
    assert validator.check('[{"name": "g", "parameters": {"a": 2}}]') is None
    assert validator.check('[{"name": "g", "parameters": {"a": 1}}]')


def test_only_the_known_parts_of_vllm_parse_grammars():
    """The backend is hooked, and the two parsers are refused at start-up."""
    root = Path(find_spec("vllm").origin).parent
    parsing = {
        str(file.relative_to(root)) for file in root.rglob("*.py") if re.search(rb"\bGrammar\.from_", file.read_bytes())
    }
    assert parsing == {
        "v1/structured_output/backend_xgrammar.py",
        "parser/cohere_command.py",
        "parser/response_template_grammar.py",
    }


def _stream_json_with_no_tools(parser_name):
    from transformers import AutoTokenizer
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.parser import ParserManager

    fields = {"structured_outputs": {"json": {}}}
    _derive("hermes", fields)  # sets the exchange
    parser = ParserManager.get_parser(tool_parser_name=parser_name, enable_auto_tools=True)
    parser, request = parser(AutoTokenizer.from_pretrained(MODEL), None), ChatCompletionRequest(messages=HI, **fields)
    pieces = ['{"name": "f", ', '"parameters": {}', "}"]
    deltas = [parser.parse_delta(each, [9], request, [1], finished=each == "}") for each in pieces]
    return "".join(delta.content or "" for delta in deltas if delta)


def test_a_tool_parser_leaves_constrained_json_alone_in_a_request_with_no_tools(hooked):
    assert hooked(_stream_json_with_no_tools, "llama3_json") == '{"name": "f", "parameters": {}}'


def _renders_in_place(body_bytes, cost_follows_size):
    from vllm.renderers.base import _SwappableExecutor

    from deployments.engine import hooks
    from deployments.engine.exchange import CURRENT

    admitted = SimpleNamespace(body=b" " * body_bytes)
    CURRENT.set(SimpleNamespace(forward=SimpleNamespace(admitted=admitted, caller=Caller("a"))))
    hooks.share_renderer(renderer := SimpleNamespace(_executor=_SwappableExecutor(max_workers=1)), cost_follows_size)
    return renderer._executor.submit(threading.get_ident).result() == threading.get_ident()


def test_only_a_prompt_that_is_known_to_be_small_is_rendered_on_the_event_loop(hooked):
    cases = [(2048, True), (2049, True), (10, False)]
    assert [hooked(_renders_in_place, *case) for case in cases] == [True, False, False]
