"""The rule table: one row for each request field, whatever the route. A field with no row is dropped."""

from msgspec import Struct

from admission import checks, conversation, values
from admission.checks import Check
from admission.limits import MAX_ALLOWED_TOKEN_IDS, MAX_LOGIT_BIAS_TOKENS, MAX_LOGPROB_TOKEN_IDS, MAX_STOP_TOKEN_IDS
from admission.request import ANTHROPIC, Route
from admission.steering import Steering
from admission.values import INT32_MAX, INT64_MAX

CHAT = frozenset({Route.CHAT, Route.CHAT_BATCH})  # a batch hands every chat field to each conversation
COMPLETIONS = frozenset({Route.COMPLETIONS})
RESPONSES = frozenset({Route.RESPONSES})
MESSAGES = frozenset({Route.MESSAGES})
TOKENIZE = frozenset({Route.TOKENIZE})
CHECK = frozenset({Route.CHECK})
CLASSIC = CHAT | COMPLETIONS
OPENAI = CLASSIC | RESPONSES
GENERATING = OPENAI | MESSAGES
CONSTRAINED = GENERATING | CHECK
TEMPLATED = CHAT | RESPONSES | ANTHROPIC | TOKENIZE
NOWHERE: frozenset[Route] = frozenset()


class Rule(Struct, frozen=True):
    routes: frozenset[Route]  # elsewhere vLLM ignores the field, and it is dropped
    check: Check
    says: str  # for the reference
    steering: Steering | None = None  # refused on every route, unless empty or allowed
    binding: bool = False  # ignoring it would change what may be generated, so elsewhere it is refused
    holds_schemas: bool = False  # depth counts from each schema's own root


def _flag(routes: frozenset[Route]) -> Rule:
    return Rule(routes, checks.flag, "True or false")


def _name(routes: frozenset[Route]) -> Rule:
    return Rule(routes, values.name, "A string within `max_name_bytes`")


def _option(routes: frozenset[Route], steering: Steering | None = None) -> Rule:
    return Rule(routes, checks.sized("max_option_bytes"), "An object within `max_option_bytes`", steering)


def _integer(routes: frozenset[Route], low: int, steering: Steering | None = None) -> Rule:
    return Rule(routes, checks.integer(low, INT32_MAX), f"{low:,} to 2^31 - 1", steering)


def _number(routes: frozenset[Route], low: float, high: float) -> Rule:
    return Rule(routes, checks.number(low, high), f"{low:g} to {high:g}")


def _grammar(routes: frozenset[Route] = CONSTRAINED) -> Rule:
    return Rule(routes, checks.kept, "A [constraint](#constraints)", holds_schemas=True)


def _refused(routes: frozenset[Route], why: str, harmless: tuple[object, ...] = ()) -> Rule:
    return Rule(routes, checks.refused(why, harmless), f"Refused: it {why.removesuffix('.')}")


_IGNORED = Rule(NOWHERE, checks.dropped, "Dropped: vLLM takes it and does nothing with it")
_FOREIGN = _refused(CONSTRAINED, "is another server's field. Use `structured_outputs`.")
_STORED = "needs stored state, which replicas do not share. Send the whole conversation in `input`."
_MESSAGES = "`max_messages`, `max_content_parts`; no remote media or embeddings unless allowed"
_IDS = "token ids within the vocabulary"
_LOGPROBS = "0 to `--max-logprobs`; -1 if that is the whole vocabulary"
_STOP = "`VLLM_MAX_STOP_STRINGS` strings, none empty, each within `max_stop_bytes`"
_LENGTH = "1 to 2^31 - 1; vLLM then checks it against the prompt"

RULES: dict[str, Rule] = {
    "model": Rule(frozenset(Route), values.name, "A served name or adapter; the first model if absent"),
    # What the model reads.
    "messages": Rule(CHAT | ANTHROPIC | TOKENIZE, conversation.messages, _MESSAGES),
    "input": Rule(RESPONSES, conversation.text_or_messages, _MESSAGES),
    "previous_input_messages": Rule(RESPONSES, conversation.text_or_messages, _MESSAGES),
    "system": Rule(ANTHROPIC, conversation.text_or_messages, _MESSAGES),
    "instructions": Rule(RESPONSES, checks.text, "A string"),
    "suffix": Rule(COMPLETIONS, checks.text, "A string"),
    "prompt": Rule(
        COMPLETIONS | TOKENIZE | RESPONSES,
        checks.prompt,
        "Text or token ids within the vocabulary, or up to `max_sequences` of either. Refused on Responses",
    ),
    "tokens": Rule(frozenset({Route.DETOKENIZE}), values.token_ids, "Token ids within the vocabulary"),
    "documents": Rule(CHAT | TOKENIZE, conversation.documents, "Objects of strings, within `max_template_bytes`"),
    "chat_template_kwargs": Rule(TEMPLATED | CHECK, checks.template_kwargs, "Within `max_template_bytes`"),
    "add_generation_prompt": _flag(CHAT | TOKENIZE),
    "continue_final_message": _flag(CHAT | TOKENIZE),
    "add_special_tokens": _flag(CLASSIC | TOKENIZE),
    "truncate_prompt_tokens": Rule(CLASSIC, checks.truncation, "-1, or 1 to the model's length"),
    "truncation_side": _name(CLASSIC),
    "truncation": _name(RESPONSES),
    # Constraints, which are read together once every field has been.
    "response_format": _grammar(CONSTRAINED | TOKENIZE),
    "structured_outputs": _grammar(),
    "text": _grammar(),
    "output_config": _grammar(CONSTRAINED | ANTHROPIC),
    "output_format": _grammar(),
    "guided_json": _grammar(),
    "guided_regex": _grammar(),
    "guided_choice": _grammar(),
    "guided_grammar": _grammar(),
    "guided_whitespace_pattern": _grammar(),
    "structural_tag": _grammar(),
    "tools": Rule(
        TEMPLATED | CHECK,
        conversation.tools,
        "`max_tools`, `max_tools_bytes`, and each a [constraint](#constraints)",
        holds_schemas=True,
    ),
    "tool_choice": Rule(
        CONSTRAINED | ANTHROPIC, checks.kept, "A forced tool must be offered, on a route that calls tools"
    ),
    "parallel_tool_calls": _flag(CHAT | RESPONSES | CHECK),
    "max_tool_calls": _integer(RESPONSES, 0),
    "examples": Rule(CHECK, checks.examples, "`max_examples` strings, within `max_example_bytes` together"),
    "functions": _refused(CONSTRAINED, "is no longer read by vLLM. Use `tools`."),
    "function_call": _refused(CONSTRAINED, "is no longer read by vLLM. Use `tool_choice`.", ("none", "auto")),
    "json_schema": _FOREIGN,
    "grammar": _FOREIGN,
    "regex": _FOREIGN,
    "ebnf": _FOREIGN,
    "extra_body": Rule(
        CONSTRAINED,
        checks.extra_body,
        "Dropped, or refused if it holds a constraint, which belongs at the top level",
        holds_schemas=True,
    ),
    # Sampling.
    "n": Rule(CLASSIC, checks.n, "1 to `max_n`, and 1 in a batch; prompts x `n` within `max_sequences`"),
    "temperature": _number(GENERATING, 0, 2),
    "top_p": Rule(GENERATING, checks.top_p, "Above 0, at most 1"),
    "top_k": Rule(GENERATING, checks.top_k, "-1 to the vocabulary size"),
    "min_p": _number(OPENAI, 0, 1),
    "presence_penalty": _number(OPENAI, -2, 2),
    "frequency_penalty": _number(OPENAI, -2, 2),
    "repetition_penalty": _number(OPENAI, 0.001, 1000),  # past these, logits overflow a 16-bit float
    "seed": Rule(OPENAI, checks.integer(-INT64_MAX - 1, INT64_MAX), "A signed 64-bit integer"),
    "logit_bias": Rule(OPENAI, checks.logit_bias, f"{MAX_LOGIT_BIAS_TOKENS:,} {_IDS}; finite biases"),
    "allowed_token_ids": Rule(
        CLASSIC, checks.allowed_token_ids, f"1 to {MAX_ALLOWED_TOKEN_IDS:,} {_IDS}", binding=True
    ),
    "bad_words": Rule(
        CLASSIC,
        checks.bad_words,
        "`VLLM_MAX_NUM_BAD_WORDS` strings, none empty, each within `max_stop_bytes`",
        binding=True,
    ),
    "use_beam_search": Rule(
        CLASSIC, checks.not_in_a_batch, "2 x `n` within `--max-logprobs`; no grammar, and not in a batch"
    ),
    "length_penalty": _number(CLASSIC, -10, 10),  # an exponent
    "watermarking": _flag(GENERATING),
    "best_of": _IGNORED,
    "early_stopping": _IGNORED,
    # Where the reply ends.
    "max_tokens": Rule(CLASSIC | MESSAGES, checks.max_tokens, _LENGTH + ". 0 with `echo` on completions"),
    "max_completion_tokens": Rule(CHAT, checks.max_tokens, _LENGTH),
    "max_output_tokens": Rule(RESPONSES, checks.max_tokens, _LENGTH),
    "min_tokens": Rule(GENERATING, checks.within_model_length, "0 to `max_tokens` and the model's length"),
    "stop": Rule(OPENAI, checks.stop, _STOP),
    "stop_sequences": Rule(MESSAGES, checks.stop, _STOP),
    "stop_token_ids": Rule(
        OPENAI,
        checks.stop_token_ids,
        f"{MAX_STOP_TOKEN_IDS} {_IDS}; with `min_tokens`, the model's end tokens count too",
    ),
    "ignore_eos": _flag(OPENAI),
    "repetition_detection": Rule(CLASSIC, checks.repetition_detection, "Within `max_repetition_window`"),
    # Reasoning.
    "reasoning": _option(RESPONSES),
    "reasoning_effort": _name(CHAT | TOKENIZE | CHECK),
    "include_reasoning": _flag(CHAT | RESPONSES),
    "thinking": Rule(ANTHROPIC, checks.thinking, "Within `max_option_bytes`; a budget of at most 2^31 - 1"),
    "thinking_token_budget": _integer(OPENAI, -1),
    # What the reply holds.
    "stream": Rule(GENERATING, checks.not_in_a_batch, "True or false; not in a batch"),
    "stream_options": Rule(CLASSIC, checks.stream_options, "Its two flags"),
    "stream_interval": _integer(CLASSIC, 1),
    "logprobs": Rule(CLASSIC, checks.logprobs, f"True or false. On completions, {_LOGPROBS}"),
    "top_logprobs": Rule(CHAT | RESPONSES, checks.logprob_count, _LOGPROBS),
    "prompt_logprobs": Rule(CLASSIC, checks.logprob_count, _LOGPROBS),
    "logprob_token_ids": Rule(CLASSIC, checks.logprob_token_ids, f"{MAX_LOGPROB_TOKEN_IDS} {_IDS}"),
    "include": Rule(RESPONSES, checks.sized("max_name_bytes", values.array), "A list within `max_name_bytes`"),
    "echo": _flag(CLASSIC),
    "include_stop_str_in_output": _flag(OPENAI),
    "skip_special_tokens": _flag(OPENAI),
    "spaces_between_special_tokens": _flag(OPENAI),
    "return_tokens_as_token_ids": _flag(CLASSIC),
    "return_token_ids": _flag(CLASSIC),
    "return_token_offsets": _flag(CLASSIC),
    "return_token_strs": _flag(TOKENIZE),
    "return_prompt_text": _flag(CHAT),
    "return_weight_versions": _flag(CLASSIC),
    "return_mm_kwargs": _flag(GENERATING),
    "mm_payload": _name(GENERATING),
    "routed_experts_prompt_start": Rule(CLASSIC, checks.within_model_length, "0 to the model's length"),
    "enable_response_messages": _flag(RESPONSES),
    # Labels.
    "user": _name(OPENAI),
    "request_id": _name(OPENAI),
    "session_id": _name(OPENAI),
    "cache_salt": _name(GENERATING),
    "metadata": _option(RESPONSES | MESSAGES),
    "service_tier": _name(RESPONSES),
    "safety_identifier": _name(RESPONSES),
    "prompt_cache_key": _name(RESPONSES),
    "prompt_cache_options": _option(RESPONSES),
    "prompt_cache_retention": _name(RESPONSES),
    # State that vLLM keeps in one replica's memory.
    "store": Rule(RESPONSES, checks.flag, "Always forwarded as false"),
    "background": Rule(RESPONSES, checks.background, "Refused if true: no response is stored"),
    "previous_response_id": _refused(RESPONSES, _STORED),
    "conversation": _refused(RESPONSES, _STORED),
    # Steering.
    "priority": _integer(OPENAI, -INT32_MAX - 1, Steering.PRIORITY),
    "vllm_xargs": _option(GENERATING, Steering.VLLM_XARGS),
    "ec_transfer_params": _option(GENERATING, Steering.EC_TRANSFER_PARAMS),
    "kv_transfer_params": Rule(
        GENERATING, checks.kv_transfer_params, "Token ids within the vocabulary", Steering.KV_TRANSFER_PARAMS
    ),
    "chat_template": Rule(
        CHAT | TOKENIZE,
        checks.sized("max_template_bytes", values.string),
        "Within `max_template_bytes`",
        Steering.CHAT_TEMPLATE,
    ),
    "mm_processor_kwargs": _option(CHAT | RESPONSES | TOKENIZE, Steering.MM_KWARGS),
    "media_io_kwargs": _option(CHAT | RESPONSES | TOKENIZE, Steering.MM_KWARGS),
    "prompt_embeds": Rule(COMPLETIONS, checks.prompt_embeds, "Each counts as a prompt", Steering.EMBEDS),
    "guided_decoding_backend": Rule(NOWHERE, checks.dropped, "Dropped", Steering.GRAMMAR_BACKEND),
}

# A body needs one of these.
REQUIRED: dict[Route, tuple[str, ...]] = {
    Route.CHAT: ("messages",),
    Route.CHAT_BATCH: ("messages",),
    Route.COMPLETIONS: ("prompt", "prompt_embeds"),
    Route.RESPONSES: ("input",),
    Route.MESSAGES: ("messages",),
    Route.COUNT_TOKENS: ("messages",),
    Route.TOKENIZE: ("prompt", "messages"),
    Route.DETOKENIZE: ("tokens",),
}
