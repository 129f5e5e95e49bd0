"""POST /v1/grammars/check: settles the grammar that a chat request would run on, and generates nothing."""

import asyncio
import json
from typing import Any

from pydantic import ValidationError
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.serve.engine.protocol import ErrorResponse

from admission.errors import Reason, Refusal
from compile_tier.report import example, report
from compile_tier.spec import Spec
from deployments.engine import errors
from deployments.engine.exchange import CURRENT, Exchange
from deployments.engine.grammars import Asked, Grammars, naming


async def check(exchange: Exchange, state: Any, grammars: Grammars) -> dict[str, Any]:
    fields = json.loads(exchange.forward.admitted.body)
    texts = fields.pop("examples", None) or []
    asked = grammars.asked(exchange, await _structured_outputs(exchange, state, fields))
    if asked.spec is None:
        message = (
            "No grammar would constrain this request: no tool is forced or strict, or this server's tool parser "
            "makes no grammar for such tools, and their calls are only checked at the finish."
        )
        raise Refusal(Reason.UNSUPPORTED, message, "tool_choice")
    spec, tokenizer = asked.spec, state.engine_client.renderer.get_tokenizer()
    try:
        async with grammars.hold(spec, exchange.forward.caller, settle=True) as handle:
            program = grammars.program(handle)
            allowed = await grammars.examine(spec, handle, texts) if texts else []
        examples = []
        exchange.masked_from_start = True  # an example is what the masks see: the text that follows any reasoning
        for text, passed in zip(texts, allowed, strict=True):
            token_ids = await asyncio.to_thread(tokenizer.encode, text, add_special_tokens=False)
            reply = grammars.reply(exchange, text, token_ids, whole=passed, exact=passed and handle.exact)
            examples.append(await example(grammars.finish, asked.demand, reply, passed))
    except Refusal as refusal:
        raise naming(refusal, asked.param) from None
    return report(program, _Locator(spec, asked), examples)


async def _structured_outputs(exchange: Exchange, state: Any, fields: dict[str, Any]) -> Any:
    admitted = exchange.forward.admitted
    CURRENT.set(exchange)
    try:
        request = ChatCompletionRequest(messages=[{"role": "user", "content": "."}], **fields)
        # Only tools make vLLM derive a grammar, except for gpt-oss, whose replies come in channels.
        if not request.tools and state.engine_client.model_config.hf_config.model_type != "gpt_oss":
            return request.extract_structured_outputs()
        rendered = await state.openai_serving_chat.render_chat_request(request)
    except ValidationError as error:
        fault = error.errors()[0]
        raise Refusal(Reason.INVALID_VALUE, fault["msg"], str(next(iter(fault["loc"]), "")) or None) from None
    except Exception as error:
        raise errors.from_exception(error, admitted) from None
    if isinstance(rendered, ErrorResponse):
        raise errors.from_error_body(None, rendered.model_dump_json().encode(), admitted)
    return request.extract_structured_outputs()


class _Locator:
    """Finds which of the caller's schemas a pointer leads into, in a grammar that vLLM built from them."""

    def __init__(self, spec: Spec, asked: Asked) -> None:
        self._param = asked.param
        self._source = json.loads(spec.source) if spec.from_tools and spec.source.startswith("{") else None
        tools = asked.demand.constraint.tools
        self._schemas = [(tool.param, json.loads(tool.parameters)) for tool in tools if tool.parameters]

    def __call__(self, pointer: str) -> tuple[str | None, str]:
        node, steps = self._source, pointer.split("/")[1:]
        while node is not None:
            for param, schema in self._schemas:
                if isinstance(node, dict) and _bare(node) == _bare(schema):
                    return param, "".join(f"/{step}" for step in steps)
            if not steps:
                break
            step = steps.pop(0).replace("~1", "/").replace("~0", "~")
            node = node[int(step)] if isinstance(node, list) else node.get(step)
        return self._param, pointer


def _bare(schema: dict[str, Any]) -> dict[str, Any]:
    """Without what the hooks add to a tool's parameters."""
    return {key: value for key, value in schema.items() if key not in ("$id", "type")}
