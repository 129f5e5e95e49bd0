"""Boundary cases for every route: a fragment at the bound, and one just past it.

The unit tests run them through `admit`, and the end-to-end tests against a server:

    for case in boundary_cases(facts, limits):
        for route in case.routes:
            served, refused = base_body(route) | case.at_bound, base_body(route) | case.past
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from admission.limits import Limits
from admission.request import ModelFacts, Route

Body = dict[str, Any]

MAX_TOKENS = 2
HI = {"role": "user", "content": "Hi"}

CHAT = (Route.CHAT, Route.CHAT_BATCH)
SAMPLED = (Route.CHAT, Route.COMPLETIONS)
CLASSIC = (*CHAT, Route.COMPLETIONS)
OPENAI = (*CLASSIC, Route.RESPONSES)
GENERATING = (*OPENAI, Route.MESSAGES)
ANTHROPIC = (Route.MESSAGES, Route.COUNT_TOKENS)
TEMPLATED = (*CHAT, Route.RESPONSES, *ANTHROPIC, Route.TOKENIZE)


@dataclass(frozen=True)
class Case:
    name: str
    routes: tuple[Route, ...]
    at_bound: Body
    past: Body
    param: str
    fits: bool = True  # False: `at_bound` is admitted, but is too much for a small model to serve
    calls_tools: bool = False  # `at_bound` needs a server with a tool-call parser


def base_body(route: Route) -> Body:
    """The smallest request of a route. That of the check route lacks only a constraint."""
    bodies: dict[Route, Body] = {
        Route.CHAT: {"messages": [HI], "max_tokens": MAX_TOKENS},
        Route.CHAT_BATCH: {"messages": [[HI], [HI]], "max_tokens": MAX_TOKENS},
        Route.COMPLETIONS: {"prompt": "Hi", "max_tokens": MAX_TOKENS},
        Route.RESPONSES: {"input": "Hi", "max_output_tokens": MAX_TOKENS},
        Route.MESSAGES: {"messages": [HI], "max_tokens": MAX_TOKENS},
        Route.COUNT_TOKENS: {"messages": [HI]},
        Route.TOKENIZE: {"messages": [HI]},
        Route.DETOKENIZE: {"tokens": [1]},
        Route.CHECK: {},
    }
    return bodies[route]


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def text_of(size: int) -> str:
    """Two-byte characters, so that a limit counted in characters would show."""
    return "é" * (size // 2) + "x" * (size % 2)


def padded(value: Body, key: str, size: int) -> Body:
    """`value`, with text under `key` that makes it `size` bytes of compact JSON."""
    return value | {key: text_of(size - len(compact(value | {key: ""}).encode()))}


def schema_of_size(size: int) -> Body:
    return padded({"type": "object"}, "description", size)


def nested(levels: int) -> Any:
    value: Any = []
    for _ in range(levels - 1):
        value = [value]
    return value


def schema_of_depth(levels: int) -> Body:
    schema: Body = {"type": "null"}
    for _ in range(levels - 2):
        schema = {"type": "array", "items": schema}
    return {"type": "object", "additionalProperties": schema}


def tag(schema: object) -> Body:
    return {"type": "structural_tag", "format": {"type": "json_schema", "json_schema": schema}}


def response_format(schema: object) -> Body:
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": schema}}}


def function(name: str = "f", **rest: object) -> Body:
    return {"type": "function", "function": {"name": name, **rest}}


def boundary_cases(facts: ModelFacts, limits: Limits) -> list[Case]:
    return [*_sampling(facts, limits), *_contents(limits), *_grammars(limits), *_refusals()]


def _field(name: str, routes: tuple[Route, ...], at: object, past: object, why: str = "", **rest: object) -> Case:
    return Case(f"{name} {why}".strip(), routes, {name: at, **rest}, {name: past, **rest}, name)


def _sampling(facts: ModelFacts, limits: Limits) -> Iterator[Case]:
    vocab, length = facts.vocab_size, facts.max_model_len
    top = min(facts.max_logprobs, vocab)
    ordinary = [token for token in range(1100) if token not in facts.end_token_ids]
    stops = min(128, facts.max_stop_token_ids)
    completions = (Route.COMPLETIONS,)

    yield _field("n", SAMPLED, limits.max_n, limits.max_n + 1)
    yield _field("n", SAMPLED, str(limits.max_n), str(limits.max_n + 1), "as a string")
    yield _field("n", CLASSIC, None, 0, "null or zero")
    yield _field("n", (Route.CHAT_BATCH,), 1, 2, "in a batch")
    yield _field("n", SAMPLED, 1, 2, "when greedy", temperature=0)
    yield _field("n", SAMPLED, top // 2, top // 2 + 1, "as beam width", use_beam_search=True)
    yield _field("top_k", GENERATING, vocab, vocab + 1)
    yield _field("top_k", GENERATING, -1, -2, "below")
    yield _field("temperature", GENERATING, 2, 2.001)
    yield _field("temperature", GENERATING, 0, "NaN", "not a number")
    yield _field("top_p", GENERATING, 1, 1.001)
    yield _field("top_p", GENERATING, 1e-9, 0, "below")
    yield _field("min_p", OPENAI, 1, 1.001)
    yield _field("presence_penalty", OPENAI, -2, -2.001)
    yield _field("frequency_penalty", OPENAI, 2, 2.001)
    yield _field("repetition_penalty", OPENAI, 0.001, 0)
    yield _field("repetition_penalty", OPENAI, 1000, 1001, "above")
    yield _field("length_penalty", SAMPLED, 10, 11, use_beam_search=True)
    yield _field("seed", OPENAI, 2**63 - 1, 2**63)
    yield _field("seed", SAMPLED, 2**63 - 2, 2**63 - 1, "with n", n=2)
    yield _field("seed", OPENAI, -(2**63), -(2**63) - 1, "below")
    yield _field("max_tokens", (*CLASSIC, Route.MESSAGES), 1, 0)
    yield _field("max_tokens", (*CLASSIC, Route.MESSAGES), 1, 2**31, "past 32 bits")
    yield _field("max_completion_tokens", CHAT, 1, 0)
    yield _field("max_output_tokens", (Route.RESPONSES,), 1, 0)
    yield _field("min_tokens", GENERATING, MAX_TOKENS, MAX_TOKENS + 1)
    yield _field("stream_interval", CLASSIC, 2**31 - 1, 2**31)
    yield _field("truncate_prompt_tokens", CLASSIC, length - MAX_TOKENS, length + 1)

    yield _field("logit_bias", OPENAI, {str(vocab - 1): 1}, {str(vocab): 1}, "id")
    yield _field("logit_bias", OPENAI, {"0": 100}, {"0": "inf"}, "value")
    biases = [{str(token): 1 for token in range(count)} for count in (1024, 1025)]
    yield _field("logit_bias", OPENAI, biases[0], biases[1], "count")
    yield _field("allowed_token_ids", CLASSIC, [vocab - 1], [vocab], "id")
    yield _field("allowed_token_ids", CLASSIC, ordinary[:1024], ordinary[:1025], "count")
    yield _field("stop_token_ids", OPENAI, [vocab - 1], [vocab], "id")
    yield _field("stop_token_ids", OPENAI, [0], [-1], "negative")
    yield _field("stop_token_ids", OPENAI, ordinary[:stops], ordinary[: stops + 1], "count")
    room = min(stops, 128 - len(set(facts.end_token_ids)))
    yield _field("stop_token_ids", OPENAI, ordinary[:room], ordinary[: room + 1], "masked", min_tokens=1)
    yield _field("prompt", completions, [0, vocab - 1], [0, vocab], "id")
    yield _field("prompt", completions, [0], [-1], "negative")
    yield Case(
        "prompt id in a batch",
        completions,
        {"prompt": [[1], [vocab - 1]]},
        {"prompt": [[1], [vocab]]},
        "prompt[1]",
    )
    yield _field("tokens", (Route.DETOKENIZE,), [vocab - 1], [vocab])

    yield _field("logprobs", completions, top, top + 1)
    yield _field("top_logprobs", CHAT, top, top + 1, logprobs=True)
    yield _field("top_logprobs", (Route.RESPONSES,), top, top + 1, "included", include=["message.output_text.logprobs"])
    yield _field("prompt_logprobs", CLASSIC, top, top + 1)
    yield _field("logprob_token_ids", CLASSIC, [vocab - 1], [vocab], "id", logprobs=1)
    yield _field("logprob_token_ids", CLASSIC, ordinary[:256], ordinary[:257], "count", logprobs=1)

    words = [f"w{index}" for index in range(max(facts.max_stop_strings, facts.max_bad_words) + 1)]
    longest, count = limits.max_stop_bytes, facts.max_stop_strings
    for name, routes in (("stop", OPENAI), ("stop_sequences", (Route.MESSAGES,))):
        yield _field(name, routes, words[:count], words[: count + 1], "count")
        yield _field(name, routes, [text_of(longest)], [text_of(longest + 1)], "size")
        yield _field(name, routes, ["x"], [""], "empty")
    # vLLM counts a bad word's two tokenizations against the same cap, and a repeated word once.
    yield _field("bad_words", CLASSIC, ["no"] * facts.max_bad_words, words[: facts.max_bad_words + 1], "count")
    yield _field("bad_words", CLASSIC, ["no"], [text_of(longest + 1)], "size")
    half = limits.max_repetition_window // 2
    windows = [{"max_pattern_size": size, "min_count": 2} for size in (half, half + 1)]
    yield _field("repetition_detection", CLASSIC, windows[0], windows[1])


def _contents(limits: Limits) -> Iterator[Case]:
    def pair(name: str, routes: tuple[Route, ...], build: Any, bound: int, param: str, fits: bool = False) -> Case:
        return Case(name, routes, build(bound), build(bound + 1), param, fits)

    one = (Route.CHAT, *ANTHROPIC, Route.TOKENIZE)
    batch, responses, completions = (Route.CHAT_BATCH,), (Route.RESPONSES,), (Route.COMPLETIONS,)
    most = limits.max_messages
    yield pair("messages", one, lambda n: {"messages": [HI] * n}, most, "messages")
    yield pair("messages of a batch", batch, lambda n: {"messages": [[HI], [HI] * (n - 1)]}, most, "messages")
    yield pair("input items", responses, lambda n: {"input": [HI] * n}, most, "input")

    def parts(count: int, kind: str = "text") -> list[Body]:
        return [{"role": "user", "content": [{"type": kind, "text": "x"}] * count}]

    most = limits.max_content_parts
    yield pair("parts", one, lambda n: {"messages": parts(n)}, most, "messages")
    yield pair("parts of a batch", batch, lambda n: {"messages": [parts(1), parts(n - 1)]}, most, "messages")
    each = limits.max_item_parts

    def items(count: int) -> Body:
        return {"input": parts(each, "input_text") * (count // each) + parts(count % each, "input_text")}

    yield pair("input parts", responses, items, most, "input")
    yield pair("item parts", responses, lambda n: {"input": parts(n, "input_text")}, each, "input[0]", fits=True)

    def keyed(count: int) -> list[Body]:
        return [HI | {f"k{index}": 0 for index in range(count - len(HI))}]

    most = limits.max_message_keys
    yield pair("keys", one, lambda n: {"messages": keyed(n)}, most, "messages", fits=True)
    yield pair("input keys", responses, lambda n: {"input": keyed(n)}, most, "input", fits=True)

    most = limits.max_sequences
    yield pair("prompts", completions, lambda n: {"prompt": ["Hi"] * n}, most, "prompt")
    yield pair("prompts times n", completions, lambda n: {"prompt": ["Hi"] * n, "n": 2}, most // 2, "n")
    yield pair("conversations", batch, lambda n: {"messages": [[HI]] * n}, most, "messages")

    def tools(build: Any) -> Any:
        return lambda n: {"tools": [build(f"f{index}") for index in range(n)]}

    most = limits.max_tools
    yield pair("tools", (*CHAT, Route.TOKENIZE), tools(function), most, "tools")
    yield pair("flat tools", responses, tools(lambda name: {"type": "function", "name": name}), most, "tools")
    yield pair("Anthropic tools", ANTHROPIC, tools(lambda name: {"name": name, "input_schema": {}}), most, "tools")
    frame = len(compact([function(description="")]))
    described = lambda n: {"tools": [function(description=text_of(n - frame))]}  # noqa: E731
    yield pair("tools' size", (*CHAT, Route.TOKENIZE), described, limits.max_tools_bytes, "tools")

    for name, routes, size in (
        ("chat_template_kwargs", TEMPLATED, limits.max_template_bytes),
        ("metadata", (Route.RESPONSES, Route.MESSAGES), limits.max_option_bytes),
    ):
        yield _field(name, routes, padded({}, "pad", size), padded({}, "pad", size + 1), "size")
    deep = [{"pad": nested(levels - 1)} for levels in (limits.max_depth, limits.max_depth + 1)]
    yield _field("chat_template_kwargs", TEMPLATED, deep[0], deep[1], "depth")
    for name in ("user", "request_id", "session_id"):
        yield _field(name, OPENAI, "x" * limits.max_name_bytes, "x" * (limits.max_name_bytes + 1))

    check, choice = (Route.CHECK,), {"choice": ["a"]}
    most, size = limits.max_examples, limits.max_example_bytes
    yield _field("examples", check, ["a"] * most, ["a"] * (most + 1), "count", structured_outputs=choice)
    yield _field("examples", check, ["a", text_of(size - 1)], ["a", text_of(size)], "size", structured_outputs=choice)


def _grammars(limits: Limits) -> Iterator[Case]:
    everywhere, not_messages = (*GENERATING, Route.CHECK), (*OPENAI, Route.CHECK)
    size, depth = limits.max_grammar_bytes, limits.max_depth
    pairs = {
        "size": (schema_of_size(size), schema_of_size(size + 1)),
        "depth": (schema_of_depth(depth), schema_of_depth(depth + 1)),
    }
    spellings: list[tuple[str, Any]] = [
        ("response_format.json_schema.schema", response_format),
        ("structured_outputs.json", lambda s: {"structured_outputs": {"json": s}}),
        ("guided_json", lambda s: {"guided_json": s}),
        (
            "text.format.schema",
            lambda s: {"text": {"format": {"type": "json_schema", "name": "r", "schema": s}}},
        ),
        (
            "output_config.format.schema",
            lambda s: {"output_config": {"format": {"type": "json_schema", "schema": s}}},
        ),
    ]
    tools: list[tuple[str, tuple[Route, ...], Any]] = [
        ("tools[0].function.parameters", (Route.CHAT, Route.CHECK), lambda s: function(parameters=s)),
        (
            "tools[0].parameters",
            (Route.RESPONSES,),
            lambda s: {"type": "function", "name": "f", "parameters": s},
        ),
        ("tools[0].input_schema", (Route.MESSAGES,), lambda s: {"name": "f", "input_schema": s}),
    ]
    for what, (at, past) in pairs.items():
        for param, build in spellings:
            yield Case(f"{param} {what}", everywhere, build(at), build(past), param)
        for param, build in spellings[1:3]:
            yield Case(f"{param} {what} as a string", everywhere, build(compact(at)), build(compact(past)), param)
        for param, routes, build in tools:
            forced = {"tool_choice": {"type": "any"} if Route.MESSAGES in routes else "required"}
            bodies = [{"tools": [build(schema)]} | forced for schema in (at, past)]
            # A template may put the whole schema in the prompt.
            yield Case(f"{param} {what}", routes, *bodies, param, fits=what == "depth", calls_tools=True)

    frame = len(compact(tag({}))) - 2
    tags = {
        "size": (tag(schema_of_size(size - frame)), tag(schema_of_size(size - frame + 1))),
        "depth": (tag(schema_of_depth(depth - 2)), tag(schema_of_depth(depth - 1))),
    }
    for what, (at, past) in tags.items():
        yield _field("response_format", not_messages, at, past, f"tag {what}")
        bodies = [{"structured_outputs": {"structural_tag": compact(each)}} for each in (at, past)]
        yield Case(f"structural_tag {what}", not_messages, *bodies, "structured_outputs.structural_tag")

    start = 'root ::= "a"\n#'
    texts = {
        "regex": (text_of(size), text_of(size + 1)),
        "choice": (["a", text_of(size - 1)], ["a", text_of(size)]),
        "grammar": (start + text_of(size - len(start)), start + text_of(size - len(start) + 1)),
    }
    for kind, sources in texts.items():
        fits = kind == "grammar"  # a literal of that length is too costly to compile
        bodies = [{"structured_outputs": {kind: source}} for source in sources]
        yield Case(f"{kind} size", not_messages, *bodies, f"structured_outputs.{kind}", fits)
        bodies = [{f"guided_{kind}": source} for source in sources]
        yield Case(f"guided_{kind} size", not_messages, *bodies, f"guided_{kind}", fits)


def _refusals() -> Iterator[Case]:
    """Here the bound is the value that asks for nothing. They assume that the operator allows no steering."""
    responses = (Route.RESPONSES,)
    yield _field("priority", GENERATING, 0, -1)
    for name in (
        "vllm_xargs",
        "kv_transfer_params",
        "ec_transfer_params",
        "mm_processor_kwargs",
        "media_io_kwargs",
    ):
        yield _field(name, GENERATING, {}, {"a": {}})
    yield _field("chat_template", TEMPLATED, None, "{{ messages }}")
    yield _field("prompt_embeds", (Route.COMPLETIONS,), None, "AAAA")
    yield _field("guided_decoding_backend", GENERATING, None, "outlines")
    yield _field("functions", CHAT, [], [{"name": "f"}])
    yield _field("tool_choice", (Route.CHAT_BATCH, Route.COMPLETIONS), "none", "required", tools=[function()])
    yield _field("background", responses, False, True)
    yield _field("previous_response_id", responses, None, "resp_1")
    yield _field("use_beam_search", SAMPLED, False, True, "with a grammar", guided_choice=["a"])
    yield _field("stream", (Route.CHAT_BATCH,), False, True)
    yield _field("guided_regex", (Route.MESSAGES,), None, "a")
    yield _field("allowed_token_ids", (Route.RESPONSES, Route.MESSAGES), None, [1], "ignored")
