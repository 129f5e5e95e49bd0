"""What admission is told about a model, and what it hands on."""

from enum import StrEnum

from msgspec import Struct


class Route(StrEnum):
    """The allowlist of routes that take a body."""

    CHAT = "/v1/chat/completions"
    CHAT_BATCH = "/v1/chat/completions/batch"
    COMPLETIONS = "/v1/completions"
    RESPONSES = "/v1/responses"
    MESSAGES = "/v1/messages"
    COUNT_TOKENS = "/v1/messages/count_tokens"
    TOKENIZE = "/tokenize"
    DETOKENIZE = "/detokenize"
    CHECK = "/v1/grammars/check"


ANTHROPIC = frozenset({Route.MESSAGES, Route.COUNT_TOKENS})


class Whitespace(StrEnum):
    """How JSON is laid out."""

    SPACED = "spaced"  # {"a": 1, "b": [2, 3]}
    COMPACT = "compact"  # {"a":1,"b":[2,3]}
    FREE = "free"  # at most 8 whitespace characters in each gap


class ModelFacts(Struct, frozen=True):
    """The bounds that a served model and its vLLM configuration set."""

    names: tuple[str, ...]  # served names, then LoRA adapters
    vocab_size: int
    max_model_len: int
    max_logprobs: int  # with -1 already read as the vocabulary size
    end_token_ids: tuple[int, ...]
    max_stop_strings: int = 4
    max_stop_token_ids: int = 128
    max_bad_words: int = 128
    whitespace: Whitespace = Whitespace.SPACED  # for requests that do not choose
    trust_chat_template: bool = False  # --trust-request-chat-template
    trust_mm_kwargs: bool = False  # --trust-request-mm-kwargs
    media_allowlisted: bool = False  # --allowed-media-domains or --allowed-local-media-path

    @property
    def most_logprobs(self) -> int:
        return min(self.max_logprobs, self.vocab_size)


class Tool(Struct, frozen=True):
    """A function that the reply may call."""

    name: str  # as vLLM's parsers report it in a call
    param: str  # where its parameters are in the request, as in tools[2].function.parameters
    parameters: bytes | None  # their JSON Schema if calls must obey it: the call is forced, or the tool strict


class Constraint(Struct, frozen=True):
    """What the caller asked of the reply, in the terms that vLLM's preprocessing loses."""

    param: str | None = None  # the field that constrains the content, as in response_format
    tools: tuple[Tool, ...] = ()  # those that tool_choice lets the reply call
    forced: bool = False  # the reply must call one of them
    whitespace: Whitespace = Whitespace.SPACED
    closed: bool = True  # an object that lists its properties gets no others


class Admitted(Struct, frozen=True):
    """A request that has passed every rule."""

    route: Route
    model: str  # a key of the models that admission was given
    body: bytes  # written afresh from what was checked
    headers: dict[str, str]  # those that may reach vLLM, in lower case
    stream: bool
    constraint: Constraint
