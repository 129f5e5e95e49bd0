"""The engine's side of the seam: schedulers that run handles in place of grammars, on a budget."""

import time
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import msgspec
import torch
from prometheus_client import generate_latest
from vllm.outputs import RequestError
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.request_queue import SchedulingPolicy
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason
from vllm.v1.engine.core import EngineCore
from vllm.v1.request import RequestStatus
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from admission.errors import Reason, Refusal
from compile_tier import metrics
from compile_tier.decode.guard import Guard
from compile_tier.decode.loader import Loader
from compile_tier.decode.pacing import Pacing
from compile_tier.decode.sequence import Sequence
from compile_tier.grammars.engines import Engines, Loaded
from compile_tier.handle import Handle
from compile_tier.spec import Caller
from compile_tier.turns import in_turns
from deployments.engine.seam import CALLER, Seam, as_engine_message
from deployments.engine.vocabulary import vocabulary_of

_BACKLOG = 32  # waiting sequences, past which tenants take turns

StructuredOutputGrammar.register(Sequence)
_read_handle = msgspec.json.Decoder(Handle).decode


class GateScheduler(Scheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        seam, config, manager = Seam.inherited(), self.vllm_config, self.structured_output_manager
        vocabulary = vocabulary_of(manager.tokenizer, config.model_config.get_vocab_size(), config.model_config)
        seam.vocabulary_file.write_bytes(msgspec.msgpack.encode(vocabulary))
        engines = Engines(vocabulary)
        rows = config.scheduler_config.max_num_seqs * (1 + config.num_spec_tokens_for_verification)
        self._guard = Guard(engines.bitmask(rows), self._share_bitmask)
        self._loader = Loader(engines, Path(seam.folder), seam.cache_bytes)
        self._pacing = Pacing()
        self._failed: list[Sequence] = []
        self._arrived = False
        self._share_bitmask()
        manager.grammar_init = self._grammar_init
        manager.fill_bitmask_parallel_threshold = rows  # a fill only takes a note, so threads cannot help
        if not (config.num_spec_tokens_for_verification or manager.reasoner_cls or config.model_config.is_diffusion):
            manager.grammar_bitmask = self._ask_for_one_mask_each
        # The replica reaches these through vLLM's utility calls, which look methods up on the engine.
        EngineCore.grammargate_preload = lambda _, handle: self._preload(_read_handle(handle))
        EngineCore.grammargate_metrics = lambda _: generate_latest().decode()

    def add_request(self, request: Any) -> None:
        self._arrived = True
        super().add_request(request)

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        if self._arrived and len(self.waiting) > _BACKLOG and self.policy is SchedulingPolicy.FCFS:
            self._arrived = False
            fresh = [request for request in self.waiting if request.status is not RequestStatus.PREEMPTED]
            self.waiting.remove_requests(fresh)
            for request in in_turns(fresh, self.running, _caller_of):
                self.waiting.add_request(request)
        if held := self._pacing.held:
            if all(request.request_id in held for request in self.running):
                self._pacing.release()
            for request_id, step in held.items():
                if request := self.requests.get(request_id):
                    until = min(step, self.current_step + 2)  # one step at a time, so that a release takes effect
                    request.next_decode_eligible_step = max(request.next_decode_eligible_step, until)
        return super().schedule(*args, **kwargs)

    def get_grammar_bitmask(self, scheduler_output: Any) -> Any:
        start = time.perf_counter()
        output = super().get_grammar_bitmask(scheduler_output)
        if output is not None:
            filled = self._guard.fill()
            self._failed += [sequence for sequence in filled if sequence.failure]
            self._pacing.observe(filled, self.current_step)
            output.grammar_bitmask = self._guard.bitmask[: len(output.grammar_bitmask)]
            metrics.MASK_SECONDS.observe(time.perf_counter() - start)
        return output

    def update_from_output(self, scheduler_output: Any, model_runner_output: Any) -> Any:
        """Ends failed sequences first, as an abort would, so that the token sampled for them goes nowhere."""
        if not self._failed:
            return super().update_from_output(scheduler_output, model_runner_output)
        failures = {each.request_id: each.failure for each in self._failed if each.failure}
        self._failed = []
        ended = self.finish_requests(failures, RequestStatus.FINISHED_ERROR)
        outputs = super().update_from_output(scheduler_output, model_runner_output)
        for request in ended:
            error = RequestError("validation_error", as_engine_message(failures[request.request_id]))
            output = EngineCoreOutput(request.request_id, [], finish_reason=FinishReason.ERROR, error=error)
            outputs.setdefault(request.client_index, EngineCoreOutputs()).outputs.append(output)
        return outputs

    def shutdown(self) -> None:
        self._loader.close()
        self._guard.close()
        super().shutdown()

    def _share_bitmask(self) -> None:
        """vLLM writes the rows that no grammar constrains, such as those of sequences that are reasoning."""
        self.structured_output_manager._grammar_bitmask = torch.from_numpy(self._guard.bitmask)

    def _ask_for_one_mask_each(self, requests: dict[str, Any], ids: list[str], _: object) -> Any:
        """What vLLM's method comes to with no drafts and no reasoning, without its cost for each request."""
        for row, request_id in enumerate(ids):
            sequence = requests[request_id].structured_output_request.grammar
            if sequence.is_terminated():
                self._guard.bitmask[row] = -1
            else:
                sequence.fill_bitmask(None, row)
        return self._guard.bitmask[: len(ids)]

    def _grammar_init(self, request: Any) -> None:
        """Runs on the engine's input thread. The scheduler holds the request back until the future is done."""
        params = request.sampling_params
        handle, stops = _read_handle(params.structured_outputs.grammar), params.all_stop_token_ids
        narrowed = bool(params.allowed_token_ids or params.bad_words_token_ids or params.min_tokens)
        load = self._loader.load(handle)
        sequence = Sequence(request.request_id, handle, lambda: _loaded(load)(stops), stops, self._guard, narrowed)
        grammar: Future[Sequence] = Future()
        request.structured_output_request.grammar = grammar
        if self._loader.is_brief(handle):
            grammar.set_result(sequence)
        else:
            load.add_done_callback(lambda _: grammar.set_result(sequence))

    def _preload(self, handle: Handle) -> Future[str | None]:
        done: Future[str | None] = Future()
        self._loader.load(handle).add_done_callback(
            lambda load: done.set_result(
                as_engine_message(_load_failure(error)) if (error := load.exception()) else None
            )
        )
        return done


class AsyncGateScheduler(GateScheduler, AsyncScheduler):
    pass


def _caller_of(request: Any) -> Caller:
    return Caller(*request.sampling_params.extra_args[CALLER])


def _loaded(load: Future[Loaded]) -> Loaded:
    if error := load.exception():
        raise _load_failure(error)
    return load.result()


def _load_failure(error: BaseException) -> Refusal:
    unknown = Refusal(Reason.UNAVAILABLE, f"The engine could not load the grammar ({type(error).__name__}).")
    return error if isinstance(error, Refusal) else unknown
