"""The clients that users bring, changed in nothing but the URL."""

import json
from typing import Literal

import anthropic
import grpc
import instructor
import openai
import pytest
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from smg_grpc_proto import vllm_engine_pb2 as pb
from transformers import AutoTokenizer

from benchmarks.servers import MODEL
from tests.e2e.asking import chat, content, generate, path_of

ASK = "Rate it: broke at once, zero stars."
MESSAGES = [{"role": "user", "content": ASK}]


class Rating(BaseModel):
    stars: int = Field(ge=1, le=5)
    mood: Literal["good", "bad"]


@pytest.fixture
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="secret-a", max_retries=0)


@pytest.fixture
def claude(server):
    return anthropic.Anthropic(base_url=server.url, api_key="secret-b", max_retries=0)


def test_parse_runs_on_a_grammar_that_the_pool_compiled_and_a_shard_holds(server, client):
    class Verdict(BaseModel):
        works: bool

    before = server.metrics()
    raw = client.chat.completions.with_raw_response.parse(
        model=MODEL, messages=MESSAGES, response_format=Verdict, temperature=0
    )
    assert isinstance(raw.parse().choices[0].message.parsed, Verdict)
    assert path_of(raw) == "xgrammar_artifact"
    after = server.metrics()

    def grew(name, **labels):
        return after.total(f"grammargate_{name}", **labels) - before.total(f"grammargate_{name}", **labels)

    assert grew("job_seconds_count", deployment="compile", job="build_xgrammar") >= 1
    assert grew("job_seconds_count", deployment="model", job="build_xgrammar") == 0
    assert grew("cache_bytes", deployment="cache") > 0
    assert grew("cache_bytes", cache="engine") > 0


def test_a_streamed_parse_joins_into_a_valid_object(client):
    with client.chat.completions.stream(model=MODEL, messages=MESSAGES, response_format=Rating) as stream:
        assert isinstance(stream.get_final_completion().choices[0].message.parsed, Rating)


def test_responses_parse_streamed_and_not(client):
    assert isinstance(client.responses.parse(model=MODEL, input=ASK, text_format=Rating).output_parsed, Rating)
    with client.responses.stream(model=MODEL, input=ASK, text_format=Rating) as stream:
        assert isinstance(stream.get_final_response().output_parsed, Rating)


def test_a_forced_function_on_responses_obeys_its_parameters(client):
    tool = {"type": "function", "name": "rate", "parameters": Rating.model_json_schema(), "strict": False}
    choice = {"type": "function", "name": "rate"}
    reply = client.responses.create(model=MODEL, input=ASK, tools=[tool], tool_choice=choice)
    Rating.model_validate_json(reply.output[-1].arguments)


def test_a_stored_response_is_refused_by_name(client):
    with pytest.raises(openai.BadRequestError) as raised:
        client.responses.create(model=MODEL, input=ASK, previous_response_id="resp_1")
    assert raised.value.param == "previous_response_id"


def test_anthropic_forced_tool_streamed_and_not(claude):
    request = {
        "model": MODEL,
        "messages": MESSAGES,
        "tools": [{"name": "rate", "input_schema": Rating.model_json_schema()}],
        "tool_choice": {"type": "tool", "name": "rate"},
    }
    Rating.model_validate(claude.messages.create(max_tokens=100, **request).content[-1].input)
    with claude.messages.stream(max_tokens=100, **request) as stream:
        final = stream.get_final_message()
    assert final.stop_reason == "tool_use"
    Rating.model_validate(final.content[-1].input)
    assert claude.messages.count_tokens(**request).input_tokens == final.usage.input_tokens


def test_each_sdk_raises_when_a_stop_string_cuts_a_streamed_object_short(client, claude):
    schema = Rating.model_json_schema()
    form = {"type": "json_schema", "name": "rating", "schema": schema}
    common = {"model": MODEL, "stream": True}
    with pytest.raises(openai.APIError, match="not JSON"):
        wrapped = {"type": "json_schema", "json_schema": form}
        list(client.chat.completions.create(messages=MESSAGES, response_format=wrapped, stop=",", **common))
    with pytest.raises(openai.APIError, match="not JSON"):
        list(client.responses.create(input=ASK, text={"format": form}, extra_body={"stop": ","}, **common))
    with pytest.raises(anthropic.APIStatusError, match="not JSON"):
        config = {"format": {"type": "json_schema", "schema": schema}}
        options = {"output_config": config, "stop_sequences": [","], "max_tokens": 50}
        list(claude.messages.create(messages=MESSAGES, **options, **common))


def test_instructor(client):
    wrapped = instructor.from_openai(client)
    assert isinstance(wrapped.create(model=MODEL, messages=MESSAGES, response_model=Rating, max_retries=0), Rating)


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_langchain(server, method):
    model = ChatOpenAI(model=MODEL, base_url=f"{server.url}/v1", api_key="secret-a", max_retries=0)
    assert isinstance(model.with_structured_output(Rating, method=method).invoke(ASK), Rating)


async def test_pydantic_ai(server):
    provider = OpenAIProvider(base_url=f"{server.url}/v1", api_key="secret-a")
    agent = Agent(OpenAIChatModel(MODEL, provider=provider), output_type=Rating, retries=0)
    result = await agent.run(ASK, model_settings={"temperature": 0, "parallel_tool_calls": False})
    assert isinstance(result.output, Rating)


@pytest.mark.parametrize("stream", [False, True])
def test_grpc_generate_obeys_its_schema(server, stream):
    params = {"json_schema": json.dumps(Rating.model_json_schema()), "max_tokens": 50, "logprobs": 2}
    replies = generate(server, pb.GenerateRequest(text=ASK, stream=stream, sampling_params=params), "secret-b")
    complete = replies[-1].complete
    assert complete.finish_reason == "stop"
    Rating.model_validate_json(AutoTokenizer.from_pretrained(MODEL).decode(complete.output_ids, True))
    parts = [reply.chunk for reply in replies[:-1]] if stream else [complete]
    assert [token for part in parts for token in part.output_logprobs.token_ids] == complete.output_ids
    assert all(len(top.token_ids) >= 2 for part in parts for top in part.output_logprobs.top_logprobs)


def test_grpc_turns_away_an_unknown_key(server):
    with pytest.raises(grpc.RpcError) as raised:
        generate(server, pb.GenerateRequest(text=ASK), "wrong")
    assert raised.value.code() is grpc.StatusCode.UNAUTHENTICATED


def test_a_lora_adapter_is_listed_and_served_with_a_grammar(server, client):
    assert [model.id for model in client.models.list()] == [MODEL, "tuned"]
    plain, tuned = (chat(server, model=name, temperature=0, max_tokens=4, logprobs=True) for name in (MODEL, "tuned"))
    assert plain.json()["choices"][0]["logprobs"] != tuned.json()["choices"][0]["logprobs"]
    assert content(chat(server, model="tuned", structured_outputs={"choice": ["a", "b"]})) in "ab"


def test_neither_keys_nor_prompts_are_logged(server):
    chat(server, messages=[{"role": "user", "content": "a private prompt"}], max_tokens=1)
    chat(server, messages=[{"role": "user", "content": "a private prompt"}], max_tokens=99999)
    log = server.log.read_text()
    assert "tenant=key-1" in log
    assert not [text for text in ("secret-a", "secret-b", "a private prompt", ASK) if text in log]
