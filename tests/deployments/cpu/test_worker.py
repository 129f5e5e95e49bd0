"""The real model in the real engine, with steps and a KV cache small enough to chunk and to preempt."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch

from tests.deployments.cpu.adapter import write_adapter

pytestmark = pytest.mark.slow

PROMPT = "The capital of France is"
LONG_PROMPT = "Count on: " + ", ".join(map(str, range(10, 21))) + ","
END = 2


@pytest.fixture(scope="module")
def engine(start_engine: Callable[..., Any]) -> Any:
    return start_engine(
        dtype="float32",
        async_scheduling=True,
        enable_lora=True,
        max_loras=2,
        max_model_len=80,
        max_num_batched_tokens=24,
        block_size=16,
        num_gpu_blocks_override=7,
        reasoning_config={"reasoning_start_str": "<repo_name>", "reasoning_end_str": "<file_sep>"},
    )


@pytest.fixture(scope="module")
def reference(model: str) -> Any:
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).requires_grad_(False)


def params(regex: str | None = None, **options: Any) -> Any:
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams

    grammar = regex and StructuredOutputsParams(regex=regex)
    return SamplingParams(**{"temperature": 0, "max_tokens": 4, **options}, structured_outputs=grammar)


def complete(engine: Any, *requests: Any, prompt: str = PROMPT, **options: Any) -> list[Any]:
    results = engine.generate([prompt] * len(requests), list(requests), use_tqdm=False, **options)
    return [result.outputs[0] for result in results]


def test_a_changing_batch_matches_transformers(engine: Any, reference: Any, monkeypatch: Any) -> None:
    scheduler = engine.llm_engine.engine_core.engine_core.scheduler
    preempt, preempted = scheduler._preempt_request, []
    monkeypatch.setattr(scheduler, "_preempt_request", lambda *a, **k: preempted.append(preempt(*a, **k)))
    lengths = {PROMPT: 30, "Hi": 3, "def add(a, b):": 30, LONG_PROMPT: 20, "Dear": 34, "Once upon a time": 1}
    requests = [params(max_tokens=length, ignore_eos=True) for length in lengths.values()]
    for result in engine.generate(list(lengths), requests, use_tqdm=False):
        prompt, output = result.prompt_token_ids, list(result.outputs[0].token_ids)
        greedy = reference(torch.tensor([prompt + output])).logits[0].argmax(dim=1)
        assert len(output) == lengths[result.prompt]
        assert output == greedy[len(prompt) - 1 : -1].tolist()
    assert preempted


def test_logprobs_match_transformers_across_chunks(engine: Any, reference: Any) -> None:
    size = len(engine.get_tokenizer().encode(LONG_PROMPT))
    top = params(max_tokens=1, logprobs=2, prompt_logprobs=1)
    rows = [[position] for position in range(5, size - 1)]
    named = params(max_tokens=1, logprob_token_ids=[7, 8], prompt_logprob_start=5, prompt_logprob_token_ids=rows)
    first, second = engine.generate([LONG_PROMPT] * 2, [top, named], use_tqdm=False)
    expected = reference(torch.tensor([first.prompt_token_ids])).logits[0].log_softmax(dim=1)

    for row, truth in zip(first.prompt_logprobs[1:] + first.outputs[0].logprobs, expected, strict=True):
        assert [entry.logprob for entry in row.values()] == pytest.approx(truth[list(row)].tolist(), abs=1e-2)
    assert all(t in row for t, row in zip(first.prompt_token_ids[1:], first.prompt_logprobs[1:], strict=True))
    assert second.outputs[0].logprobs[0][7].logprob == pytest.approx(float(expected[-1, 7]), abs=1e-2)
    scores = torch.as_tensor(second.prompt_token_id_logprobs).flatten()
    torch.testing.assert_close(scores, expected.diagonal()[5 : size - 1], atol=1e-2, rtol=0)


def test_narrow_filters_leave_only_the_greedy_token(engine: Any) -> None:
    narrow = [params(temperature=2, **option) for option in ({"top_k": 1}, {"top_p": 1e-9}, {"min_p": 1})]
    assert len({output.text for output in complete(engine, params(), *narrow)}) == 1


def test_a_seed_repeats_whatever_else_is_in_the_batch(engine: Any) -> None:
    (alone,) = complete(engine, params(temperature=2, seed=1))
    other, again = complete(engine, params(temperature=2, seed=2), params(temperature=2, seed=1))
    assert other.text != alone.text == again.text


def test_options_steer_their_own_request(engine: Any) -> None:
    plain, banned, allowed, biased, late = complete(
        engine,
        params(),
        params(bad_words=["Paris"]),
        params(allowed_token_ids=[500]),
        params(logit_bias={END: 100}),
        params(logit_bias={END: 100}, min_tokens=2),
    )
    assert "Paris" in plain.text and "Paris" not in banned.text
    assert set(allowed.token_ids) == {500}
    assert [len(biased.token_ids), len(late.token_ids)] == [1, 3]


def test_penalties_count_what_was_sampled(engine: Any) -> None:
    penalties = [{}, {"repetition_penalty": 2}, {"frequency_penalty": 2}, {"presence_penalty": 2}]
    plain, *penalized = complete(engine, *[params(max_tokens=8, **p) for p in penalties], prompt="1 1 1 1")
    assert all(len(set(output.token_ids)) > len(set(plain.token_ids)) for output in penalized)


def test_a_request_may_sit_out_steps_and_fill_the_context(engine: Any) -> None:
    core = engine.llm_engine
    scheduler = core.engine_core.engine_core.scheduler
    whole = params(max_tokens=None, ignore_eos=True)
    (expected,) = engine.generate(LONG_PROMPT, whole, use_tqdm=False)
    request, results = core.add_request("paused", LONG_PROMPT, whole), []
    for _ in range(6):
        results += core.step()
    scheduler.requests[request].next_decode_eligible_step = scheduler.current_step + 5
    while core.has_unfinished_requests():
        results += core.step()
    assert results[-1].outputs[0].token_ids == expected.outputs[0].token_ids
    assert len(expected.prompt_token_ids) + len(expected.outputs[0].token_ids) == 80


def test_a_grammar_holds_and_may_end_before_min_tokens(engine: Any) -> None:
    (output,) = complete(engine, params(regex="Rome", min_tokens=8, max_tokens=8))
    assert (output.text, output.finish_reason) == ("Rome", "stop")


def test_thinking_ends_at_its_budget(engine: Any) -> None:
    (output,) = complete(engine, params(thinking_token_budget=2), prompt="<repo_name>")
    assert output.token_ids[2] == engine.get_tokenizer().convert_tokens_to_ids("<file_sep>")


def test_extreme_values_do_not_stop_the_engine(engine: Any) -> None:
    random = {"temperature": 0.01, "top_p": 0.5, "min_p": 0.1, "logprobs": 1, "max_tokens": 3}
    *outputs, impossible = complete(
        engine,
        params(**random, regex="[a-z ]+", repetition_penalty=1e-320),
        params(**random, regex="[a-z ]+", repetition_penalty=1e300),
        params(**random, seed=2**63 - 1, top_k=2**40),
        params(**random, logit_bias={5: math.nan, 6: math.inf, 7: 1e300, 8: -math.inf}),
        params(**random, allowed_token_ids=list(range(9, 3000)), logit_bias=dict.fromkeys(range(2000), 1.0)),
        params(**random, allowed_token_ids=[END], min_tokens=3),
        params(**random, regex="a+", allowed_token_ids=[END]),
    )
    assert {output.finish_reason for output in outputs} <= {"length", "stop"}
    assert impossible.finish_reason == "error"


def test_an_abort_frees_the_request(engine: Any) -> None:
    core = engine.llm_engine
    worker = core.engine_core.engine_core.model_executor.driver_worker
    request = core.add_request("aborted", LONG_PROMPT, params())
    core.step()
    assert request in worker.states
    core.abort_request(["aborted"])
    complete(engine, params())
    assert request not in worker.states


def test_beam_search_finds_distinct_beams(engine: Any) -> None:
    from vllm.sampling_params import BeamSearchParams

    (result,) = engine.beam_search([{"prompt": PROMPT}], BeamSearchParams(beam_width=2, max_tokens=2))
    assert len({beam.text for beam in result.sequences}) == 2


def test_adapters_mix_in_a_batch(engine: Any, model: str, tmp_path: Path) -> None:
    from vllm.lora.request import LoRARequest

    one, two = (LoRARequest(f"{n}", n, str(write_adapter(model, tmp_path / f"{n}", seed=n))) for n in (1, 2))
    mixed = complete(engine, *[params()] * 3, lora_request=[one, None, two])
    alone = [complete(engine, params(), lora_request=adapter)[0] for adapter in (one, None, two)]
    assert [output.text for output in mixed] == [output.text for output in alone]
    assert len({output.text for output in mixed}) == 3


def test_an_adapter_that_does_not_fit_is_refused(engine: Any, model: str, tmp_path: Path) -> None:
    from vllm.lora.request import LoRARequest

    settings = write_adapter(model, tmp_path) / "adapter_config.json"
    settings.write_text(settings.read_text().replace('"r": 4', '"r": 8'))
    with pytest.raises(ValueError, match="--lora-modules"):
        engine.llm_engine.add_lora(LoRARequest("wrong", 9, str(tmp_path)))
