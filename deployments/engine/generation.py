"""Stands in for `AsyncLLM.generate`, which every route's grammar reaches."""

import asyncio
import copy
import logging
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing
from typing import Any

import msgspec
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams

from admission.errors import Reason, Refusal
from admission.request import Route
from compile_tier import metrics
from compile_tier.decode.failures import no_token_allowed
from compile_tier.handle import Handle
from compile_tier.spec import Spec
from deployments.engine import errors
from deployments.engine.exchange import CURRENT, Exchange
from deployments.engine.grammars import Asked, Grammars, encode_handle, naming
from deployments.engine.seam import CALLER, from_engine_message
from deployments.engine.traffic import Traffic
from deployments.engine.transcript import Transcript

_AS_OBJECTS = 10  # how much dearer an entry is where vLLM makes a pydantic object of it
_LOGPROBS_FIELDS = ("prompt_logprobs", "top_logprobs", "logprobs", "logprob_token_ids", "include")

logger = logging.getLogger(__name__)


class Generation:
    def __init__(self, engine: Any, grammars: Grammars, traffic: Traffic) -> None:
        self._generate, self._tokenizer = engine.generate, engine.renderer.get_tokenizer()
        self._grammars, self._traffic = grammars, traffic

    async def generate(self, prompt: Any, sampling_params: Any, request_id: str, **options: Any) -> AsyncIterator[Any]:
        exchange = CURRENT.get()
        forward, traffic = exchange.forward, self._traffic
        asked = self._grammars.asked(exchange, sampling_params.structured_outputs)
        params = copy.copy(sampling_params)
        params.extra_args = {**(params.extra_args or {}), CALLER: msgspec.structs.astuple(forward.caller)}
        deltas = params.output_kind is RequestOutputKind.DELTA
        # Tool parsers are only sound token by token.
        if deltas and params.stream_interval is None and not forward.admitted.constraint.tools:
            params.stream_interval = traffic.stream_interval(forward.caller.tenant)
        if asked.spec:
            options["reasoning_ended"] = exchange.note_prompt(prompt, options.get("reasoning_ended"))
        checked = asked.demand.content or asked.demand.binds_tools
        transcript = Transcript(params, deltas, self._tokenizer, exchange.parser, options.get("reasoning_ended"))
        handle = None
        try:
            async with AsyncExitStack() as stack:
                if asked.spec:
                    handle = await self._swap_grammar(stack, exchange, asked.spec, params)
                stack.enter_context(traffic.decoding(forward.caller.tenant, params.n))
                exchange.settled = True
                outputs = self._generate(prompt, params, request_id, **options)
                async for output in await stack.enter_async_context(aclosing(outputs)):
                    if params.num_logprobs is not None or params.prompt_logprobs is not None:
                        _count_logprobs(exchange, output)
                    for choice in output.outputs:
                        if choice.finish_reason == "error" and handle:
                            raise no_token_allowed()
                        if checked and (finished := transcript.add(choice)):
                            reply = self._grammars.reply(exchange, finished, exact=bool(handle and handle.exact))
                            await self._grammars.finish.require(asked.demand, reply)
                    yield output
        except Exception as error:
            refusal = await self._explain(error, exchange, asked, handle)
            exchange.refuse(naming(refusal, asked.param if handle or isinstance(error, Refusal) else None))
            raise asyncio.CancelledError from None  # the exchange is over, and vLLM would log an error's text

    async def _swap_grammar(self, stack: AsyncExitStack, exchange: Exchange, spec: Spec, params: Any) -> Handle:
        start = time.perf_counter()
        # The two engines' masks can differ slightly, so a request that should be repeatable never gets a draft.
        repeatable = params.seed is not None or params.temperature == 0
        handle = await stack.enter_async_context(self._grammars.hold(spec, exchange.forward.caller, repeatable))
        params.structured_outputs = StructuredOutputsParams(grammar=encode_handle(handle))
        exchange.timing["grammar"] = f'dur={1e3 * (time.perf_counter() - start):.1f};desc="{handle.path}"'
        metrics.GRAMMAR_RUNS.labels(handle.path).inc()
        return handle

    async def _explain(self, error: Exception, exchange: Exchange, asked: Asked, handle: Handle | None) -> Refusal:
        refusal = from_engine_message(str(error)) if isinstance(error, VLLMValidationError) else None
        if refusal and asked.spec and handle:
            if refusal.reason is Reason.MASK_OVERRUN:
                metrics.TENANT_SECONDS.labels(handle.caller.tenant, "mask").inc(handle.mask_seconds)
                await self._grammars.condemn(asked.spec, handle)
            elif refusal.reason is Reason.UNAVAILABLE:
                self._grammars.store.invalidate(asked.spec.key())
            return refusal
        refusal = errors.from_exception(error, exchange.forward.admitted)
        if refusal.reason is Reason.INTERNAL:
            logger.error("request %s failed", exchange.forward.request_id, exc_info=error)
        return refusal


def _count_logprobs(exchange: Exchange, output: Any) -> None:
    """vLLM builds a reply or a chunk in one go on the event loop, where every other stream waits for it."""
    admitted = exchange.forward.admitted
    sampled = sum(len(position) for choice in output.outputs for position in choice.logprobs or ())
    prompted = len(output.outputs) * sum(len(position or ()) for position in output.prompt_logprobs or ())
    entries = prompted + sampled * (1 if admitted.route is Route.COMPLETIONS else _AS_OBJECTS)
    exchange.logprobs = entries if admitted.stream else exchange.logprobs + entries
    if exchange.logprobs > (most := exchange.forward.max_logprobs_at_once):
        message = (
            f"The log probabilities to send at once weigh {exchange.logprobs:,}; the limit is {most:,} "
            "(max_logprobs_at_once). Ask for fewer, or stream the reply."
        )
        raise Refusal(Reason.LIMIT_EXCEEDED, message, errors.first_sent(_LOGPROBS_FIELDS, admitted))
