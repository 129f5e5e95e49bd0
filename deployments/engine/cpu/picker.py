"""Chooses tokens for the simulated GPU, at almost no cost."""

from deployments.engine.cpu.sequence import Bitmask, Sequence

STRONG_BIAS = 10.0
FIRST_ORDINARY_TOKEN = 1000  # special tokens tend to come before it, so free text runs to max_tokens


class Picker:
    """A token depends on the request, the position and the mask alone.

    So a request gets the same output whatever the scheduler, and with or without preemption or speculation.
    """

    def __init__(self, sequence: Sequence, vocab_size: int) -> None:
        params = sequence.params
        adapter = sequence.lora.lora_int_id if sequence.lora else 0
        self._seed = hash((params.seed or 0, adapter, *sequence.tokens[: sequence.prompt_length]))
        self._vocab_size = vocab_size
        self._guesses = range(min(FIRST_ORDINARY_TOKEN, vocab_size // 2), vocab_size)
        self._allowed: list[int] = params.allowed_token_ids or []
        self._stop_tokens: set[int] = params.all_stop_token_ids
        self._min_length: int = sequence.prompt_length + params.min_tokens
        bias: dict[int, float] = params.logit_bias or {}
        favourites = {token for token in bias if bias[token] >= STRONG_BIAS}
        self._favourites = sorted(favourites.intersection(self._allowed or bias), key=lambda t: (-bias[t], t))

    def pick(self, position: int, mask: Bitmask | None) -> int:
        """A token that the mask allows, if there is one. The request's wishes give way to the mask."""
        avoided = self._stop_tokens if position < self._min_length else ()
        for token in self._favourites:
            if _allows(mask, token) and token not in avoided:
                return token
        if self._allowed and (tokens := [token for token in self._allowed if _allows(mask, token)]):
            tokens = [token for token in tokens if token not in avoided] or tokens
            return tokens[self._random(position, 0, len(tokens))]
        for attempt in range(3):  # inside a string nearly every token is allowed, so a guess is cheapest
            token = self._guesses[self._random(position, attempt, len(self._guesses))]
            if _allows(mask, token) and token not in avoided:
                return token
        if mask is None:
            return token
        words = mask.nonzero()[0]
        first, token = self._random(position, 3, len(words) or 1), 0
        for index in range(first - len(words), first):
            for token in self._tokens_in(mask, int(words[index]), position):
                if token not in avoided:
                    return token
        return token

    def draft(self, position: int, count: int) -> list[int]:
        """Guesses made without the grammar. One in four is wrong on purpose."""
        return [
            self.pick(at, None) if self._random(at, 5, 4) else self._random(at, 6, self._vocab_size)
            for at in range(position, position + count)
        ]

    def _tokens_in(self, mask: Bitmask, word: int, position: int) -> list[int]:
        """The allowed tokens in one word of the mask, starting from a random one."""
        bits = int(mask[word])
        tokens = [word * 32 + bit for bit in range(min(32, self._vocab_size - word * 32)) if bits >> bit & 1]
        first = self._random(position, 4, len(tokens) or 1)
        return tokens[first:] + tokens[:first]

    def _random(self, position: int, purpose: int, below: int) -> int:
        # Python hashes integers alike in every process, and mixes the high bits best.
        return (hash((position, purpose, self._seed)) >> 24) % below


def _allows(mask: Bitmask | None, token: int) -> bool:
    return mask is None or bool(mask.item(token >> 5) >> (token & 31) & 1)
