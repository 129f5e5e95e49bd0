"""What one call of `generate` has produced, as the finish check needs it."""

from collections import defaultdict
from typing import Any, NamedTuple


class Finished(NamedTuple):
    text: str
    token_ids: list[int]
    whole: bool  # the masks took it to the grammar's end


class Transcript:
    def __init__(self, params: Any, deltas: bool, tokenizer: Any, parser: Any, masked: bool | None) -> None:
        self._params, self._deltas, self._tokenizer, self._parser = params, deltas, tokenizer, parser
        self._masked = masked or not (parser and parser.reasoning_parser)
        self._parts: defaultdict[int, list[tuple[str, list[int]]]] = defaultdict(list)

    def add(self, choice: Any) -> Finished | None:
        """The whole choice, if this part ends it in a way that has to be checked."""
        if self._deltas or choice.finish_reason:
            self._parts[choice.index].append((choice.text, choice.token_ids))
        if choice.finish_reason in (None, "length", "abort", "error"):
            return None
        parts = self._parts.pop(choice.index)
        text = "".join(text for text, _ in parts)
        token_ids = [token for _, tokens in parts for token in tokens]
        cut = choice.finish_reason != "stop" or isinstance(choice.stop_reason, str)
        if self._params.include_stop_str_in_output and not cut:
            text = text.removesuffix(self._tokenizer.decode(token_ids[-1:]))
        masked = self._masked or self._parser.is_reasoning_end(token_ids)
        return Finished(text, token_ids, masked and not cut and not self._params.ignore_eos)
