"""The median time of one request on every route, at the usual size and at ten times it, on a simulated GPU.

python -m benchmarks.routes [--servers stock grammargate]
"""

import argparse
import asyncio
import itertools
import json
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import grpc
import orjson
from smg_grpc_proto import vllm_engine_pb2 as pb
from smg_grpc_proto import vllm_engine_pb2_grpc

from admission.limits import MIB
from admission.request import Route
from benchmarks import costly, heavy
from benchmarks.load import NAME, NAMED, PEERS, callers, chat, client, report_schema, under
from benchmarks.servers import BIN, PACED, QUIET, TOOLS, free_port, running, weightless_model
from benchmarks.tables import print_table

_RUNS, _ENOUGH_S = 5, 3
_SCHEMA = report_schema(0)
_salts = itertools.count(1)


def sized_schema(size, salt=0):
    """Records of 20 described fields each, as code generators write them."""

    def record(number):
        kinds = itertools.cycle(["string", "integer", "boolean"])
        fields = {f"f{number}_{n}": {"type": next(kinds), "description": "What this holds. " * 6} for n in range(20)}
        return {"type": "object", "properties": fields, "required": list(fields)}

    records = {f"r{salt}_{number}": record(number) for number in range(size // len(orjson.dumps(record(10))))}
    return {"type": "object", "properties": records, "required": list(records)}


def cases():
    """Each is a route, and a function from a salt to a body. Only those named `new` use the salt."""
    form = {"type": "json_schema", "name": "reply", "schema": _SCHEMA}
    responses = {"model": NAME, "input": "Hi", "max_output_tokens": 32, "text": {"format": form}}
    messages = chat(output_config={"format": {"type": "json_schema", "schema": _SCHEMA}})
    completion = {"model": NAME, "prompt": "Hi", "max_tokens": 32, **under(_SCHEMA)}
    found = {}
    for route, body in {
        Route.CHAT: chat(under(_SCHEMA)),
        Route.COMPLETIONS: completion,
        Route.RESPONSES: responses,
        Route.MESSAGES: messages,
    }.items():
        found[f"{route}, 32 tokens"] = route, body | {"stream": False}
        found[f"{route}, streamed"] = route, body | {"stream": True}
    one_token = {"tokens": 1, "stream": False}
    long_prompt = [{"role": "user", "content": "lamp " * 7000}]
    for name, body in {
        "no schema, 32 tokens": chat(),
        "n = 8, 32 tokens": chat(under(_SCHEMA), n=8),
        "320 tokens": chat(tokens=320, structured_outputs={"regex": "[a-z ]{5000}"}),
        "7,000-token prompt": chat(under(_SCHEMA), messages=long_prompt, **one_token),
        "a reply that is checked": chat(under({"const": 7}), stream=False),
        "one tool": chat(costly.weather_tool(0), **one_token),
        "100 tools": chat(heavy.hundred_tools(0), **one_token),
        "100 new tools": lambda salt: chat(heavy.hundred_tools(salt), **one_token),
        "70 KB schema": chat(under(sized_schema(70_000)), **one_token),
        "new 70 KB schema": lambda salt: chat(under(sized_schema(70_000, salt)), **one_token),
        "700 KB schema": chat(under(sized_schema(700_000)), **one_token),
        "new 700 KB schema": lambda salt: chat(under(sized_schema(700_000, salt)), **one_token),
    }.items():
        found[f"Chat, {name}"] = Route.CHAT, body
    found["/tokenize, 7,000 tokens"] = Route.TOKENIZE, {"model": NAME, "messages": long_prompt}
    found["/v1/grammars/check, new schema"] = Route.CHECK, lambda salt: under(report_schema(salt))
    found["/v1/grammars/check, new 70 KB"] = Route.CHECK, lambda salt: under(sized_schema(70_000, salt))
    return found


async def over_http(server):
    found = {}
    async with client(server, "key") as ask:
        for name, (route, body) in cases().items():
            if not callable(body):
                for _ in range(2):
                    await ask(body, route)
            await asyncio.to_thread(server.wait_until_idle)
            results, end = [], time.monotonic() + _ENOUGH_S
            while len(results) < _RUNS and time.monotonic() < end:
                results.append(await ask(body(next(_salts)) if callable(body) else body, route))
            failed = {each.status for each in results} - {200}
            found[name] = f"status {failed.pop()}" if failed else median(each.whole_ms for each in results)
    return found


async def health_under_full_bodies(server):
    """The slowest of 100 probes, while four callers send bodies at the limit."""
    body = orjson.dumps(chat(messages=[{"role": "user", "content": "Some prose. " * (16 * MIB // 12 - 100)}]))
    async with client(server, "key") as ask, callers(4, lambda: ask(body)):
        slowest = 0.0
        for _ in range(100):
            await asyncio.sleep(0.05)
            start = time.perf_counter()
            await asyncio.to_thread(lambda: server.http.get("/health").raise_for_status())
            slowest = max(slowest, time.perf_counter() - start)
    return {"/health under 16 MiB bodies, slowest": 1e3 * slowest}


def over_grpc(port):
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        stub = vllm_engine_pb2_grpc.VllmEngineStub(channel)

        def once(stream):
            params = {"max_tokens": 32, "json_schema": json.dumps(_SCHEMA)}
            request = pb.GenerateRequest(text="Hi", stream=stream, sampling_params=params)
            start = time.perf_counter()
            list(stub.Generate(request, metadata=[("authorization", "Bearer key")]))
            return 1e3 * (time.perf_counter() - start)

        names = {"gRPC, 32 tokens": False, "gRPC, streamed": True}
        return {name: median(once(stream) for _ in range(_RUNS)) for name, stream in names.items()}


def over_the_command_line(model, folder):
    found = {}
    for count in (1, 100):
        files = [folder / f"{salt}.json" for salt in range(count)]
        for salt, file in enumerate(files):
            file.write_text(json.dumps(report_schema(salt)))
        start = time.perf_counter()
        command = [BIN / "grammargate", "check", "--tokenizer", model, *files]
        subprocess.run(command, check=True, capture_output=True, env=QUIET)
        found[f"`grammargate check`, files: {count}"] = 1e3 * (time.perf_counter() - start)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--servers", nargs="+", choices=PEERS, default=PEERS)
    args = parser.parse_args()
    results, port = {}, free_port()
    flags = [*PACED, *TOOLS, *NAMED, "--async-scheduling", "--api-key", "key", "--max-model-len", 32768]
    flags += ["--hf-overrides", '{"max_position_embeddings": 32768}', "--max-num-batched-tokens", 8192]
    with tempfile.TemporaryDirectory() as folder:
        model = weightless_model(Path(folder, "model"))
        for kind in args.servers:
            ours = kind == "grammargate"
            with running(kind, model, *flags, *(["--grpc-port", port] if ours else []), key="key") as server:
                results[kind] = asyncio.run(over_http(server)) | (over_grpc(port) if ours else {})
                results[kind] |= asyncio.run(health_under_full_bodies(server))
            if ours:
                results[kind] |= over_the_command_line(model, Path(folder))
    names = dict.fromkeys(name for found in results.values() for name in found)
    print_table(["ms", *results], [[name, *(found.get(name, "") for found in results.values())] for name in names])


if __name__ == "__main__":
    main()
