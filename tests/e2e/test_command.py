"""The command's start and end, and `grammargate check`."""

import codecs
import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import psutil
import pytest
from transformers import AutoTokenizer

from benchmarks.servers import BIN, MODEL, PACED, QUIET, TOOLS, running, weightless_model
from tests.e2e.asking import HI, LAMP, LAMP_TEXT, LAMP_TOOL, chat, content, eventually, refusal


def leftovers():
    return {*Path("/dev/shm").iterdir(), *Path("/tmp").glob("gg-*"), *Path("/tmp").glob("ray*")}


def attempts_to_leave_loopback():
    """In a namespace that has only loopback, each packet or connection for another address finds no route."""
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    ipv6 = dict(line.split() for line in Path("/proc/net/snmp6").read_text().splitlines())
    return int(values[names.index("OutNoRoutes")]) + int(ipv6["Ip6OutNoRoutes"])


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    """A model folder with no weights, and the tokens of a reasoning model."""
    folder = weightless_model(tmp_path_factory.mktemp("command") / "model")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": 49216}))  # padded, as most are
    return folder, tokenizer.convert_tokens_to_ids("</think>")


def test_it_serves_a_reasoning_model_calls_nobody_and_leaves_nothing_behind(thinker):
    folder, end_of_thought = thinker
    files, attempts = leftovers(), attempts_to_leave_loopback()
    with running("grammargate", folder, *PACED, *TOOLS, "--reasoning-parser", "deepseek_r1") as server:
        thought = chat(server, guided_json=LAMP, logit_bias={end_of_thought: 100})
        assert re.fullmatch(LAMP_TEXT, content(thought))
        for constraint in ({"guided_json": LAMP}, {"guided_choice": ["a"]}):  # it ends while it is still thinking
            assert refusal(chat(server, logit_bias={2: 100}, **constraint))[:2] == (422, "constraint_violated")
        closed = [*HI, {"role": "assistant", "content": "<think></think>"}]
        answered = {"messages": closed, "continue_final_message": True, "add_generation_prompt": False}
        assert content(chat(server, guided_choice=["a"], **answered)) == "a"
        call = '<tool_call>\n{"name": "set_lamp", "arguments": {"lit": true}}\n</tool_call>'
        asked = {"tools": [LAMP_TOOL], "tool_choice": "required", "examples": [call]}
        checked = server.http.post("/v1/grammars/check", json=asked)
        assert checked.json()["examples"] == [{"allowed": True, "valid": True}]
        completion = server.http.post("/v1/completions", json={"prompt": "Hi", "guided_json": LAMP})
        assert re.fullmatch(LAMP_TEXT, completion.json()["choices"][0]["text"])

        eventually(lambda: f"curl {server.url}/v1/chat/completions" in server.log.read_text())
        family = server.processes()
        os.killpg(server.process.pid, signal.SIGINT)  # as Ctrl-C does
        assert server.process.wait(60) == 0
        assert not [each for each in family if each.is_running()]
    assert leftovers() <= files
    if list(psutil.net_if_addrs()) == ["lo"]:
        assert attempts_to_leave_loopback() == attempts


def test_sigterm_while_starting_leaves_nothing_behind(thinker):
    files = leftovers()
    with running("grammargate", thinker[0], *PACED, wait=False) as server:
        eventually(lambda: server.processes("zygote"), 120)
        family = server.processes()
        server.process.terminate()
        assert server.process.wait(60) == 0
    assert not [each for each in family if each.is_running()]
    assert leftovers() <= files


def grammargate(*args):
    return subprocess.run([BIN / "grammargate", *args], capture_output=True, text=True, env=os.environ | QUIET)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--set", "limits.max_grammar_byte=1"], "limits.max_grammar_byte: there is no such setting"),
        (["--set", "cache.shards=0"], "cache.shards: "),
        (["--settings", "missing.yaml"], "missing.yaml: No such file"),
        (["--host", "0.0.0.0"], "--host 0.0.0.0: beyond loopback, give --api-key"),
    ],
)
def test_a_bad_start_names_its_cause(flags, cause):
    result = grammargate("serve", MODEL, *flags)
    assert result.returncode == 2
    assert f"grammargate: {cause}" in result.stderr


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = grammargate("serve", MODEL, "--port", str(taken.getsockname()[1]))
    assert "--port: cannot listen" in result.stderr


def test_check_reports_each_file_as_people_save_it_and_fails_if_one_is_refused(tmp_path):
    pretty = json.dumps(LAMP, indent=2).replace("\n", "\r\n")
    files = {
        "bom": codecs.BOM_UTF8 + pretty.encode(),
        "utf16": pretty.encode("utf-16"),
        "loose": json.dumps(LAMP | {"properties": {"lit": {"pattern": r"^(.)\1$"}}}).encode(),
        "comma": b'{"type": "object",\n}',
        "empty": b'{"enum": []}',
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    result = grammargate("check", "--json", "--example", '{"lit": true}', *(tmp_path / name for name in files))
    bom, utf16, loose, comma, empty = map(json.loads, result.stdout.splitlines())
    assert result.returncode == 1
    for report in (bom, utf16):
        assert (report["exact"], report["examples"]) == (True, [{"allowed": True, "valid": True}])
    assert [each["pointer"] for each in loose["checked_at_finish"]] == ["/properties/lit"]
    assert "line" in comma["error"]["message"]
    assert empty["error"]["code"] == "grammar_invalid"

    passed = grammargate("check", tmp_path / "bom")
    assert (passed.returncode, "exact masks" in passed.stdout) == (0, True)
