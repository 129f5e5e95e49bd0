"""Rules that span fields: those that contradict each other, and those that multiply the work."""

from typing import Any

from admission.errors import Reason, Refusal, invalid, too_many
from admission.limits import ENGINE_BUFFER, MAX_STOP_TOKEN_IDS
from admission.request import Route
from admission.scope import Scope
from admission.values import INT64_MAX

_GREEDY_BELOW = 1e-5
_COMPLETIONS_MAX_TOKENS = 16  # vLLM's default on that route
_ECHOES = ("echo", "return_token_ids", "return_prompt_text", "return_token_offsets")


def check_combinations(body: dict[str, Any], sizes: dict[str, int], scope: Scope) -> None:
    """`sizes` has the bytes of each field as it was sent."""
    prompts = _prompts(body, scope.route)
    n: int = body.get("n", 1)
    if prompts * n > scope.limits.max_sequences:
        param = "n" if n > 1 else "prompt"
        raise too_many(param, prompts * n, "sequences over all prompts", scope.limits.max_sequences, "max_sequences")
    if body.get("use_beam_search"):
        if 2 * n > (most := scope.facts.most_logprobs):
            raise invalid("n", f"at most {most // 2} in beam search (half of --max-logprobs)", n)
    elif n > 1 and body.get("temperature", 1) < _GREEDY_BELOW:
        raise invalid("n", "1 at temperature 0, where every sample is the same", n)
    if body.get("seed", 0) > (most := INT64_MAX - n + 1):  # each sample gets the next seed
        raise invalid("seed", f"at most {most} with this `n`", body["seed"])
    max_tokens = _check_lengths(body, scope)
    prompt_bytes = sum(sizes.get(name, 0) for name in ("prompt", "messages", "tools", "documents"))
    if not body.get("stream"):
        _check_logprob_entries(body, scope, prompts, max_tokens, prompt_bytes)
    _check_copies(body, sizes, scope, prompts, prompt_bytes)


def _prompts(body: dict[str, Any], route: Route) -> int:
    if route is Route.CHAT_BATCH:
        return len(body["messages"])
    if body.get("input") == [] and not (body.get("instructions") or body.get("previous_input_messages")):
        raise Refusal(Reason.INVALID_VALUE, "`input` is empty. Send text or at least one message.", "input")
    if route is not Route.COMPLETIONS:
        return 1
    prompt, embeds = body.get("prompt"), body.get("prompt_embeds", [])
    texts = len(prompt) if prompt and isinstance(prompt, list) and not isinstance(prompt[0], int) else bool(prompt)
    if total := texts + (len(embeds) if isinstance(embeds, list) else 1):
        return total
    raise Refusal(Reason.INVALID_VALUE, "`prompt` is empty. Send text or token ids.", "prompt")


def _check_lengths(body: dict[str, Any], scope: Scope) -> int:
    """Returns the most tokens that one sequence can generate."""
    default = _COMPLETIONS_MAX_TOKENS if scope.route is Route.COMPLETIONS else scope.facts.max_model_len
    names = ("max_completion_tokens", "max_output_tokens", "max_tokens")
    max_tokens: int = next((body[name] for name in names if name in body), default)
    if max_tokens == 0 and not body.get("echo"):
        raise invalid("max_tokens", "at least 1, unless `echo` is set", 0)
    if min_tokens := body.get("min_tokens"):
        if min_tokens > max_tokens:
            raise invalid("min_tokens", f"at most the reply's maximum of {max_tokens} tokens", min_tokens)
        stops = len({*body.get("stop_token_ids", ()), *scope.facts.end_token_ids})
        if stops > MAX_STOP_TOKEN_IDS:
            unit = "token ids with the model's end tokens, which `min_tokens` masks too"
            raise too_many("stop_token_ids", stops, unit, MAX_STOP_TOKEN_IDS, ENGINE_BUFFER)
    return min(max_tokens, scope.facts.max_model_len)


def _check_logprob_entries(
    body: dict[str, Any], scope: Scope, prompts: int, max_tokens: int, prompt_bytes: int
) -> None:
    def width(count: int | None) -> int:
        return 0 if count is None else 1 + (scope.facts.vocab_size if count == -1 else count)

    if scope.route is Route.COMPLETIONS:
        param, sampled = "logprobs", body.get("logprobs")
    elif body.get("logprobs") or "message.output_text.logprobs" in body.get("include", ()):
        param, sampled = "top_logprobs", body.get("top_logprobs", 0)
    else:
        param, sampled = "top_logprobs", None
    prompted = body.get("prompt_logprobs", sampled if body.get("echo") else None)
    if "logprob_token_ids" in body:
        param, sampled = "logprob_token_ids", len(body["logprob_token_ids"])
    of_replies = prompts * max_tokens * width(sampled)
    of_prompts = min(prompt_bytes, prompts * scope.facts.max_model_len) * width(prompted)  # a token has a byte
    entries, most = body.get("n", 1) * (of_replies + of_prompts), scope.limits.max_logprob_entries
    if entries > most:
        param = "prompt_logprobs" if of_prompts > of_replies and "prompt_logprobs" in body else param
        message = (
            f"`{param}` could put {entries:,} log probabilities in the reply; the limit is {most:,} "
            "(max_logprob_entries). Lower it, `n` or the maximum of tokens, or stream the reply."
        )
        raise Refusal(Reason.LIMIT_EXCEEDED, message, param)


def _check_copies(body: dict[str, Any], sizes: dict[str, int], scope: Scope, prompts: int, prompt_bytes: int) -> None:
    """Each copy after the first counts."""
    most = scope.limits.max_repeated_bytes
    echo = next((name for name in _ECHOES if body.get(name)), None)
    if echo and (copied := (body.get("n", 1) - 1) * prompt_bytes) > most:
        raise too_many(echo, copied, "bytes of prompt to repeat for `n`", most, "max_repeated_bytes")
    if prompts > 1:
        param = "messages" if scope.route is Route.CHAT_BATCH else "prompt"
        shared = sum(size for name, size in sizes.items() if name not in (param, "prompt_embeds"))
        if (copied := (prompts - 1) * shared) > most:
            raise too_many(param, copied, "bytes of shared fields to repeat", most, "max_repeated_bytes")
