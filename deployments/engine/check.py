"""POST /v1/grammars/check: settles the grammar that a chat request would run on, and generates nothing."""

import asyncio
import json
from typing import Any

from pydantic import ValidationError
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.serve.engine.protocol import ErrorResponse

from admission.errors import Reason, Refusal
from compile_tier.report import example, report, unchecked_in_fields
from deployments.engine import errors
from deployments.engine.exchange import CURRENT, Exchange
from deployments.engine.grammars import Grammars, naming
from deployments.engine.transcript import Finished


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
            reply = grammars.reply(exchange, Finished(text, token_ids, whole=passed), exact=passed and handle.exact)
            examples.append(await example(grammars.finish, asked.demand, reply, passed))
    except Refusal as refusal:
        raise naming(refusal, asked.param) from None
    unchecked = unchecked_in_fields(program.form, spec, asked.param, asked.demand.constraint.tools)
    return report(program, unchecked, examples)


async def _structured_outputs(exchange: Exchange, state: Any, fields: dict[str, Any]) -> Any:
    admitted = exchange.forward.admitted
    CURRENT.set(exchange)
    try:
        request = ChatCompletionRequest(messages=[{"role": "user", "content": "."}], **fields)
        # Only tools make vLLM derive a grammar, unless the model's replies come in Harmony's channels.
        if not request.tools and not state.openai_serving_chat.online_renderer.use_harmony:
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
