"""Ways to ask a running server, and to read its answers."""

import itertools
import json
import time
from contextlib import contextmanager

import grpc
import pytest
from smg_grpc_proto import vllm_engine_pb2_grpc

CHAT = "/v1/chat/completions"
HI = [{"role": "user", "content": "Hi"}]
_salts = itertools.count(1)


def salt():
    return next(_salts)


def chat(server, key=None, **body):
    headers = {"authorization": f"Bearer {key}"} if key else {}
    return server.http.post(CHAT, json={"messages": HI, "max_tokens": 64, **body}, headers=headers)


def content(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()["choices"][0]["message"]["content"]


def refusal(reply):
    error = reply.json()["error"]
    return reply.status_code, error["code"], error["param"]


def events(reply):
    return [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: {")]


def path_of(reply):
    return reply.headers["server-timing"].split('desc="')[1].split('"')[0]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            pytest.fail("the condition never held")
        time.sleep(0.1)
    return result


@contextmanager
def open_stream(server, key=None, **body):
    """A long stream's lines, once its first has arrived."""
    request = {"messages": HI, "max_tokens": 8000, "ignore_eos": True, "stream": True, **body}
    headers = {"authorization": f"Bearer {key}"} if key else {}
    with server.http.stream("POST", CHAT, json=request, headers=headers) as reply:
        assert reply.status_code == 200, reply.read()
        lines = (line for line in reply.iter_lines() if line)
        next(lines)
        yield lines


def generate(server, request, key):
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        stub = vllm_engine_pb2_grpc.VllmEngineStub(channel)
        return list(stub.Generate(request, metadata=[("authorization", f"Bearer {key}")], timeout=120))


# One request of each kind of grammar, and a regex for its language.
LAMP = {"type": "object", "properties": {"lit": {"type": "boolean"}}, "required": ["lit"]}
LAMP_TEXT = r'\{"lit": (true|false)\}'
_TAG = {"type": "tag", "begin": "<lamp>", "content": {"type": "json_schema", "json_schema": LAMP}, "end": "</lamp>"}
KINDS = {
    "json": ({"structured_outputs": {"json": LAMP}}, LAMP_TEXT),
    "regex": ({"structured_outputs": {"regex": "[a-c]{3}-[0-9]"}}, "[a-c]{3}-[0-9]"),
    "choice": ({"structured_outputs": {"choice": ["on", 'o"ff']}}, 'on|o"ff'),
    "ebnf": ({"structured_outputs": {"grammar": 'root ::= "go " side\nside ::= "up" | "down"'}}, "go (up|down)"),
    "lark": ({"structured_outputs": {"grammar": 'start: "a ::= " SIDE\nSIDE: "up" | "down"'}}, "a ::= (up|down)"),
    "tag": ({"response_format": {"type": "structural_tag", "format": _TAG}}, f"<lamp>{LAMP_TEXT}</lamp>"),
}
LAMP_TOOL = {"type": "function", "function": {"name": "set_lamp", "parameters": LAMP}}
