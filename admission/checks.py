"""The checks that rows of the rule table name. Each returns the value to forward, or None to drop it."""

from collections.abc import Callable
from typing import Any

from admission import values
from admission.errors import Reason, Refusal, excerpt, invalid, too_many, unsupported
from admission.limits import (
    ENGINE_BUFFER,
    MAX_ALLOWED_TOKEN_IDS,
    MAX_LOGIT_BIAS_TOKENS,
    MAX_LOGPROB_TOKEN_IDS,
    MAX_STOP_TOKEN_IDS,
)
from admission.request import Route
from admission.scope import Scope
from admission.steering import Steering
from admission.values import INT32_MAX

Check = Callable[[Any, str, Scope], Any]


def integer(low: int, high: int) -> Check:
    return lambda value, param, _: values.integer(value, param, low, high)


def number(low: float, high: float) -> Check:
    return lambda value, param, _: values.number(value, param, low, high)


def sized(limit: str, shape: Callable[[object, str], object] = values.mapping) -> Check:
    return lambda value, param, scope: values.sized(shape(value, param), param, scope, limit)


def refused(why: str, harmless: tuple[object, ...] = ()) -> Check:
    """Refuses any value that asks for something."""

    def check(value: Any, param: str, _: Scope) -> None:
        if value and value not in harmless:
            raise unsupported(param, why)

    return check


def flag(value: Any, param: str, _: Scope) -> bool:
    return values.flag(value, param)


def text(value: Any, param: str, _: Scope) -> str:
    return values.string(value, param)


def kept(value: Any, _param: str, _: Scope) -> Any:
    return value


def dropped(_value: Any, _param: str, _: Scope) -> None:
    return None


def n(value: Any, param: str, scope: Scope) -> int:
    if scope.route is Route.CHAT_BATCH:
        return values.integer(value, param, 1, 1, " in a batch")
    return values.integer(value, param, 1, scope.limits.max_n, " (max_n)")


def top_k(value: Any, param: str, scope: Scope) -> int:
    return values.integer(value, param, -1, scope.facts.vocab_size, " (the vocabulary size)")


def top_p(value: Any, param: str, _: Scope) -> float:
    if result := values.number(value, param, 0, 1):
        return result
    raise invalid(param, "above 0 and at most 1", value)


def max_tokens(value: Any, param: str, scope: Scope) -> int:
    return values.integer(value, param, 0 if scope.route is Route.COMPLETIONS else 1, INT32_MAX)


def within_model_length(value: Any, param: str, scope: Scope) -> int:
    return values.integer(value, param, 0, scope.facts.max_model_len, " (the model's length)")


def truncation(value: Any, param: str, scope: Scope) -> int:
    if result := values.integer(value, param, -1, scope.facts.max_model_len, " (the model's length)"):
        return result
    raise invalid(param, "-1 or at least 1", value)


def logprob_count(value: Any, param: str, scope: Scope) -> int:
    most = scope.facts.most_logprobs
    low = -1 if most == scope.facts.vocab_size else 0  # -1 asks for the whole vocabulary
    return values.integer(value, param, low, most, " (--max-logprobs)")


def logprobs(value: Any, param: str, scope: Scope) -> int | bool:
    if scope.route is Route.COMPLETIONS:
        return logprob_count(value, param, scope)
    return values.flag(value, param)


def _capped_ids(value: Any, param: str, scope: Scope, cap: int) -> list[int]:
    if len(values.array(value, param)) > cap:
        raise too_many(param, len(value), "token ids", cap, ENGINE_BUFFER)
    return values.token_ids(value, param, scope)


def stop_token_ids(value: Any, param: str, scope: Scope) -> list[int]:
    return _capped_ids(value, param, scope, min(MAX_STOP_TOKEN_IDS, scope.facts.max_stop_token_ids))


def allowed_token_ids(value: Any, param: str, scope: Scope) -> list[int]:
    if value == []:
        raise Refusal(Reason.INVALID_VALUE, f"`{param}` is empty, which allows no reply. Leave it out.", param)
    return _capped_ids(value, param, scope, MAX_ALLOWED_TOKEN_IDS)


def logprob_token_ids(value: Any, param: str, scope: Scope) -> list[int] | None:
    return _capped_ids(value, param, scope, MAX_LOGPROB_TOKEN_IDS) or None


def logit_bias(value: Any, param: str, scope: Scope) -> dict[str, float]:
    if len(values.mapping(value, param)) > MAX_LOGIT_BIAS_TOKENS:
        raise too_many(param, len(value), "entries", MAX_LOGIT_BIAS_TOKENS, ENGINE_BUFFER)
    return {str(values.token_id(key, param, scope)): values.number(value[key], param) for key in value}


def _phrases(value: Any, param: str, scope: Scope, cap: int, source: str) -> Any:
    if len(values.array(value, param)) > cap:
        raise too_many(param, len(value), "strings", cap, source)
    for phrase in value:
        if not isinstance(phrase, str) or not phrase:
            raise invalid(param, "made of strings that are not empty", phrase)
        values.sized(phrase, param, scope, "max_stop_bytes")
    return value


def stop(value: Any, param: str, scope: Scope) -> Any:
    phrases = [value] if isinstance(value, str) else value
    return _phrases(phrases, param, scope, scope.facts.max_stop_strings, "VLLM_MAX_STOP_STRINGS")


def bad_words(value: Any, param: str, scope: Scope) -> Any:
    return _phrases(value, param, scope, scope.facts.max_bad_words, "VLLM_MAX_NUM_BAD_WORDS")


def prompt(value: Any, param: str, scope: Scope) -> Any:
    if scope.route is Route.RESPONSES:
        raise unsupported(param, "names a stored template, and none is stored. Send `instructions`.")
    if isinstance(value, str) or scope.route is Route.TOKENIZE:
        return values.string(value, param)
    if not isinstance(value, list):
        raise invalid(param, "a string, a list of token ids, or a list of either", value)
    if not value or not isinstance(value[0], str | list):
        return values.token_ids(value, param, scope)
    if len(value) > scope.limits.max_sequences:
        raise too_many(param, len(value), "prompts", scope.limits.max_sequences, "max_sequences")
    check = text if isinstance(value[0], str) else values.token_ids
    for index, each in enumerate(value):
        value[index] = check(each, f"{param}[{index}]", scope)
        if not each:
            raise Refusal(Reason.INVALID_VALUE, f"`{param}[{index}]` is empty.", f"{param}[{index}]")
    return value


def repetition_detection(value: Any, param: str, scope: Scope) -> dict[str, int]:
    given, window = values.mapping(value, param), scope.limits.max_repetition_window
    result = {
        key: values.integer(given.get(key) or 0, f"{param}.{key}", 0, window, " (max_repetition_window)")
        for key in ("max_pattern_size", "min_pattern_size", "min_count")
    }
    longest, shortest, count = result.values()
    if shortest > longest:
        raise invalid(f"{param}.min_pattern_size", "at most `max_pattern_size`", shortest)
    if longest and count < 2:
        raise invalid(f"{param}.min_count", "at least 2", count)
    if longest * count > window:
        raise too_many(param, longest * count, "tokens to compare", window, "max_repetition_window")
    return result


def stream_options(value: Any, param: str, _: Scope) -> dict[str, bool]:
    given = values.mapping(value, param)
    known = ("include_usage", "continuous_usage_stats")
    return {key: values.flag(given[key], f"{param}.{key}") for key in known if given.get(key) is not None}


def thinking(value: Any, param: str, scope: Scope) -> Any:
    if (budget := values.mapping(value, param).get("budget_tokens")) is not None:
        value["budget_tokens"] = values.integer(budget, f"{param}.budget_tokens", 0, INT32_MAX)
    return values.sized(value, param, scope, "max_option_bytes")


def template_kwargs(value: Any, param: str, scope: Scope) -> Any:
    if values.mapping(value, param).get("chat_template") is not None:
        scope.require(Steering.CHAT_TEMPLATE, f"{param}.chat_template")
    return values.sized(value, param, scope, "max_template_bytes")


def kv_transfer_params(value: Any, param: str, scope: Scope) -> Any:
    if (ids := values.mapping(value, param).get("prompt_token_ids")) is not None:
        value["prompt_token_ids"] = values.token_ids(ids, f"{param}.prompt_token_ids", scope)
    return value


def prompt_embeds(value: Any, param: str, _: Scope) -> Any:
    for each in value if isinstance(value, list) else [value]:
        values.string(each, param)
    return value


def background(value: Any, param: str, _: Scope) -> None:
    if values.flag(value, param):
        raise unsupported(param, "needs a stored response, and none is stored. Use `stream`.")


def not_in_a_batch(value: Any, param: str, scope: Scope) -> bool:
    result = values.flag(value, param)
    if result and scope.route is Route.CHAT_BATCH:
        raise unsupported(param, f"is not available in a batch. Use {Route.CHAT}.")
    return result


def extra_body(value: Any, param: str, _: Scope) -> None:
    for key in value if isinstance(value, dict) else ():
        if key in ("structured_outputs", "response_format") or key.startswith("guided_"):
            why = f"is an SDK's argument, not a field, so {excerpt(key)} would be lost. Move it up a level."
            raise unsupported(param, why)


def examples(value: Any, param: str, scope: Scope) -> Any:
    limits = scope.limits
    if len(values.array(value, param)) > limits.max_examples:
        raise too_many(param, len(value), "texts", limits.max_examples, "max_examples")
    for index, each in enumerate(value):
        if not isinstance(each, str):
            message = f"`{param}[{index}]` is {excerpt(each)}. Send the output's text, as a string."
            raise Refusal(Reason.INVALID_VALUE, message, f"{param}[{index}]")
    values.sized("".join(value), param, scope, "max_example_bytes")
    return value
