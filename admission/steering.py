"""Fields and headers that steer the server, not the reply. The operator allows each by name."""

from enum import StrEnum


class Steering(StrEnum):
    """The names that a policy's `allow` takes."""

    CHAT_TEMPLATE = "chat_template"
    DATA_PARALLEL_RANK = "data_parallel_rank"
    EC_TRANSFER_PARAMS = "ec_transfer_params"
    EMBEDS = "embeds"
    GRAMMAR_BACKEND = "grammar_backend"
    KV_TRANSFER_PARAMS = "kv_transfer_params"
    MEDIA_URLS = "media_urls"
    MM_KWARGS = "mm_kwargs"
    PRIORITY = "priority"
    VLLM_XARGS = "vllm_xargs"


COVERS = {
    Steering.CHAT_TEMPLATE: "`chat_template`, also inside `chat_template_kwargs`. "
    "`--trust-request-chat-template` allows it too.",
    Steering.DATA_PARALLEL_RANK: "The `X-Data-Parallel-Rank` header.",
    Steering.EC_TRANSFER_PARAMS: "`ec_transfer_params`.",
    Steering.EMBEDS: "`prompt_embeds`, and prompt, image, audio or video embeddings in messages.",
    Steering.GRAMMAR_BACKEND: "`guided_decoding_backend` and `structured_outputs._backend`. "
    "When allowed they are ignored: the compile tier picks the engine.",
    Steering.KV_TRANSFER_PARAMS: "`kv_transfer_params`.",
    Steering.MEDIA_URLS: "Media in messages that the server would fetch, which is any URL but `data:`. "
    "`--allowed-media-domains` or `--allowed-local-media-path` allows it too.",
    Steering.MM_KWARGS: "`mm_processor_kwargs` and `media_io_kwargs`. `--trust-request-mm-kwargs` allows them too.",
    Steering.PRIORITY: "A `priority` other than 0, and the `X-Vllm-Priority` header.",
    Steering.VLLM_XARGS: "`vllm_xargs`.",
}
