"""Starts vLLM in a replica, and passes requests through its own routes."""

import asyncio
import pickle
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec
import orjson
import vllm
from prometheus_client import generate_latest
from starlette.middleware.cors import CORSMiddleware
from vllm import envs
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.common.cli_args import init_parser_plugin
from vllm.entrypoints.launchers.api_server.app_state import init_app_state
from vllm.entrypoints.launchers.app import build_app
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM

from admission.request import ModelFacts, Route, Whitespace
from compile_tier.vocabulary import Vocabulary
from deployments.calls import Forward, Head, Served
from deployments.engine import errors, hooks
from deployments.engine.check import check
from deployments.engine.exchange import Exchange
from deployments.engine.generation import Generation
from deployments.engine.grammars import Grammars
from deployments.engine.seam import Seam
from deployments.engine.traffic import Traffic
from deployments.engine.turnstile import Turnstile
from deployments.link.member import Member
from deployments.settings import ModelSettings
from deployments.tier_client import TierClient


class Frontend:
    def __init__(self) -> None:
        self._resources = AsyncExitStack()
        self._turnstile = Turnstile()

    async def start(self, flags: bytes, settings: ModelSettings, folder: Path, member: Member) -> None:
        args = pickle.loads(flags)
        self._member, self._traffic = member, Traffic(settings.max_sequences, settings.max_chunk_tokens)
        seam = Seam(str(folder), int(settings.engine_bytes))
        seam.export()
        hooks.install()
        init_parser_plugin(args)
        self._engine = engine = _start_engine(args)
        self._resources.callback(engine.shutdown, timeout=0)
        unbounded = args.trust_request_chat_template or args.enable_prompt_embeds
        hooks.share_renderer(engine.renderer, cost_follows_size=not unbounded)

        tier = TierClient(member, msgspec.msgpack.decode(seam.vocabulary_file.read_bytes(), type=Vocabulary))
        seam.vocabulary_file.unlink()
        self._grammars = Grammars(
            engine, tier, self._traffic, folder, settings.store_bytes, args.enable_auto_tool_choice
        )
        self._resources.callback(self._grammars.close)
        engine.generate = Generation(engine, self._grammars, self._traffic).generate

        tasks = await engine.get_supported_tasks()
        if "generate" not in tasks:
            raise ValueError(f"{args.model} does not generate text, which is all that grammargate serves.")
        self._app = build_app(args, tasks, engine.model_config)
        self._app.user_middleware = [each for each in self._app.user_middleware if each.cls is not CORSMiddleware]
        self._app.middleware_stack = None  # so that it is built again: CORS is the ingress's
        await init_app_state(engine, self._app.state, args, tasks)
        self._app.state.server = SimpleNamespace(should_exit=False)  # vLLM's handler for a dead engine sets this
        await self._resources.enter_async_context(self._app.router.lifespan_context(self._app))
        await tier.wait_until_ready()
        member.tasks.spawn(self._withdraw_when_dead())

    @property
    def decoding(self) -> int:
        return self._traffic.by_tenant.total()

    async def forward(self, forward: Forward, emit: Callable[[Head | bytes], None]) -> None:
        if self._engine.errored:
            raise errors.engine_dead()
        exchange = Exchange(forward, emit)
        await self._turnstile.wait()
        if forward.admitted.route is Route.CHECK:
            body = orjson.dumps(await check(exchange, self._app.state, self._grammars))
            emit(exchange.head([(b"content-type", b"application/json")]))
            emit(body)
        else:
            await exchange.run(self._app, self._member.tasks)

    async def describe(self) -> Served:
        config, state = self._engine.model_config, self._app.state
        listing = await state.openai_serving_models.show_available_models()
        vocab_size = config.get_vocab_size()
        ends = config.try_get_generation_config().get("eos_token_id")
        end_ids = {self._engine.renderer.get_eos_token_id(), *(ends if isinstance(ends, list) else [ends])}
        compact = self._engine.vllm_config.structured_outputs_config.disable_any_whitespace
        facts = ModelFacts(
            names=tuple(card.id for card in listing.data),
            vocab_size=vocab_size,
            max_model_len=config.max_model_len,
            max_logprobs=vocab_size if config.max_logprobs == -1 else config.max_logprobs,
            end_token_ids=tuple(sorted(end_ids - {None})),
            max_stop_strings=envs.VLLM_MAX_STOP_STRINGS,
            max_stop_token_ids=envs.VLLM_MAX_STOP_TOKEN_IDS,
            max_bad_words=envs.VLLM_MAX_NUM_BAD_WORDS,
            whitespace=Whitespace.COMPACT if compact else Whitespace.SPACED,
            trust_chat_template=state.args.trust_request_chat_template,
            trust_mm_kwargs=state.args.trust_request_mm_kwargs,
            media_allowlisted=bool(config.allowed_media_domains or config.allowed_local_media_path),
        )
        return Served(facts, listing.model_dump_json().encode(), vllm.__version__)

    async def metrics(self, _: None) -> list[bytes]:
        engine = await self._engine.engine_core.call_utility_async("grammargate_metrics")
        return [generate_latest(), engine.encode()]

    async def check_health(self) -> None:
        await self._engine.check_health()

    async def close(self) -> None:
        await self._resources.aclose()

    async def _withdraw_when_dead(self) -> None:
        """Sooner than Serve, which waits for several failed health checks before it replaces the replica."""
        while not self._engine.errored:
            await asyncio.sleep(0.2)
        self._member.advertise(draining=True)


def _start_engine(args: Any) -> Any:
    engine_args = AsyncEngineArgs.from_cli_args(args)
    config = engine_args.create_engine_config(usage_context=UsageContext.OPENAI_API_SERVER)
    if config.scheduler_config.scheduler_cls is not None:
        raise ValueError("This model or configuration needs a scheduler of its own, which cannot enforce grammars.")
    name = "AsyncGateScheduler" if config.scheduler_config.async_scheduling else "GateScheduler"
    config.scheduler_config.scheduler_cls = f"deployments.engine.scheduler.{name}"
    return AsyncLLM.from_vllm_config(
        vllm_config=config,
        usage_context=UsageContext.OPENAI_API_SERVER,
        enable_log_requests=engine_args.enable_log_requests,
        disable_log_stats=engine_args.disable_log_stats,
    )
