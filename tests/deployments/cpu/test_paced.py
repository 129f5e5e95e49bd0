import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pytest

from deployments.engine.cpu.flags import PACED_WORKER

pytestmark = pytest.mark.slow

PATTERN = r'("[^"]{12,30}",[0-9]{3};){3}'
SPECULATION = {"speculative_config": {"method": "ngram", "num_speculative_tokens": 3}}
PREEMPTION = {"block_size": 16, "num_gpu_blocks_override": 12, "max_model_len": 160, "max_num_batched_tokens": 16}


@pytest.fixture(scope="module")
def generate(start_engine: Callable[..., Any], model: str, tmp_path_factory: Any) -> Callable[..., Any]:
    from transformers import AutoConfig, AutoTokenizer
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams

    no_weights: Path = tmp_path_factory.mktemp("model")
    for part in (AutoConfig, AutoTokenizer):
        part.from_pretrained(model).save_pretrained(no_weights)

    def run(**flags: Any) -> Any:
        engine = start_engine(model=str(no_weights), worker_cls=PACED_WORKER, **flags)
        params = [
            SamplingParams(max_tokens=100, structured_outputs=StructuredOutputsParams(regex=PATTERN)),
            SamplingParams(max_tokens=60, logprobs=2, prompt_logprobs=3),
            SamplingParams(max_tokens=60, logprob_token_ids=[7, 8, 9]),
        ]
        scheduler = engine.llm_engine.engine_core.engine_core.scheduler
        with (
            patch.object(scheduler, "_preempt_request", wraps=scheduler._preempt_request) as preempt,
            patch.object(scheduler, "make_spec_decoding_stats", return_value=None) as verify,
        ):
            results = engine.generate(["word " * (5 * n + 1) for n in range(9)], params * 3, use_tqdm=False)
        if flags:
            assert preempt.called
            assert {call.kwargs["num_accepted_tokens"] for call in verify.call_args_list} == {0, 1, 2, 3}
        return results

    return run


@pytest.fixture(scope="module")
def plain(generate: Callable[..., Any]) -> Any:
    return generate()


def test_follows_the_grammar_with_no_weights(plain: Any) -> None:
    assert all(re.fullmatch(PATTERN, result.outputs[0].text) for result in plain[::3])


def test_makes_up_logprobs_of_the_right_shape(plain: Any) -> None:
    top, named = plain[1].outputs[0], plain[2].outputs[0]
    assert all(token in row and len(row) == 2 for token, row in zip(top.token_ids, top.logprobs, strict=True))
    assert [set(row) for row in named.logprobs] == [{token, 7, 8, 9} for token in named.token_ids]
    prompt = zip(plain[1].prompt_token_ids[1:], plain[1].prompt_logprobs[1:], strict=True)
    assert all(token in row and len(row) == 3 for token, row in prompt)


@pytest.mark.parametrize("async_scheduling", [False, True])
def test_speculation_and_preemption_leave_the_output_alone(
    generate: Callable[..., Any], plain: Any, async_scheduling: bool
) -> None:
    results = generate(async_scheduling=async_scheduling, **SPECULATION, **PREEMPTION)
    for result, expected in zip(results, plain, strict=True):
        assert result.outputs[0].token_ids == expected.outputs[0].token_ids
        assert result.outputs[0].logprobs == expected.outputs[0].logprobs
        assert result.prompt_logprobs == expected.prompt_logprobs
