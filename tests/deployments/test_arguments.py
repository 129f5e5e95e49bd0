import pickle

import pytest

from admission.config import ConfigError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def parse():
    from deployments.engine.arguments import parse

    return lambda line: parse(["some/model", *line.split()])


@pytest.mark.parametrize(
    "line",
    [
        "--headless",
        "--data-parallel-size 2",
        "--api-server-count 2",
        "--scheduler-cls a.B",
        "--skip-tokenizer-init",
        "--enable-sleep-mode",
        "--tool-call-parser cohere_command4",
        "--no-such-flag",
        "--max-logprobs many",
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused_by_name(parse, line):
    with pytest.raises(ConfigError, match=line.split()[0]):
        parse(line)


def test_vllms_own_spellings_and_config_file_are_read(parse, tmp_path):
    (tmp_path / "vllm.yaml").write_text("port: 9001\nmax-logprobs: 7\n")
    flags = parse(f"--config {tmp_path / 'vllm.yaml'} -tp 2 --pipeline_parallel_size=2")
    assert (flags.gpus, flags.listener["host"], flags.listener["port"]) == (4, "127.0.0.1", 9001)
    assert pickle.loads(flags.namespace).max_logprobs == 7


def test_keys_go_to_the_ingress_and_not_to_the_replica(parse, monkeypatch):
    flags = parse("--api-key secret-a secret-b")
    assert flags.api_keys == ["secret-a", "secret-b"]
    assert b"secret" not in flags.namespace
    monkeypatch.setenv("VLLM_API_KEY", "from-env")
    assert parse("").api_keys == ["from-env"]
