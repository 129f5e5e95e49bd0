"""Translates the VllmEngine service's messages to and from the completions route, whose rules they share."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from smg_grpc_proto import vllm_engine_pb2 as pb
from smg_grpc_proto import vllm_engine_pb2_grpc

from admission.errors import Reason, Refusal

Json = dict[str, Any]

_TAKEN = ("request_id", "tokenized", "text", "sampling_params", "stream")
_CONSTRAINTS = {"json_schema": "json"} | {
    name: name for name in ("regex", "grammar", "structural_tag", "json_object", "choice")
}


def add_servicer(servicer: Any, server: Any) -> None:
    """For Serve's `grpc_servicer_functions`. Its proxy pickles requests, whose classes misstate their module."""
    pb.GenerateRequest.__module__ = pb.HealthCheckRequest.__module__ = pb.__name__
    vllm_engine_pb2_grpc.add_VllmEngineServicer_to_server(servicer, server)


def completion_request(request: Any, model: str | None) -> bytes:
    for field, _ in request.ListFields():
        if field.name not in _TAKEN:
            raise Refusal(Reason.NOT_ALLOWED, f"`{field.name}` is not served over gRPC.", field.name)
    params = request.sampling_params
    body: Json = {
        "prompt": list(request.tokenized.input_ids) if request.HasField("tokenized") else request.text,
        "model": model,
        "stream": request.stream,
        "max_tokens": None,
        "return_token_ids": True,
        "return_tokens_as_token_ids": True,
        "skip_special_tokens": params.skip_special_tokens,
        "spaces_between_special_tokens": params.spaces_between_special_tokens,
    }
    for field, value in params.ListFields():  # proto3 leaves out zeros, which this service reads as unset
        if field.name in _CONSTRAINTS:
            value = list(value.choices) if field.name == "choice" else value
            body["structured_outputs"] = {_CONSTRAINTS[field.name]: value}
        elif field.name == "logit_bias":
            body[field.name] = dict(value)
        elif field.name != "grammar_from_first_token":  # on this route it always is
            body[field.name] = list(value) if field.is_repeated else value
    return json.dumps(body).encode()


def field_name(param: str, request: Any) -> str:
    """The completions route's field, as the gRPC caller spelled it."""
    head = re.split(r"[.\[]", param)[0]
    if head == "prompt":
        return "tokenized.input_ids" if request.HasField("tokenized") else "text"
    if head == "structured_outputs":
        return f"sampling_params.{request.sampling_params.WhichOneof('constraint')}"
    return f"sampling_params.{param}" if head in pb.SamplingParams.DESCRIPTOR.fields_by_name else param


class Responses:
    """A stream gets a chunk for each delta. Each choice ends with one `complete`, which holds all its tokens."""

    def __init__(self, stream: bool) -> None:
        self._stream = stream
        self._prompt_ids: list[int] = []
        self._tokens: defaultdict[int, list[int]] = defaultdict(list)

    def read(self, data: bytes) -> Iterator[Any]:
        texts = [line[6:] for line in data.split(b"\n") if line.startswith(b"data: {")] if self._stream else [data]
        for reply in map(json.loads, texts):
            if error := reply.get("error"):
                raise Refusal(Reason.INTERNAL, error["message"])
            for choice in reply["choices"]:
                yield from self._choice(choice)

    def _choice(self, choice: Json) -> Iterator[Any]:
        self._prompt_ids = choice.get("prompt_token_ids") or self._prompt_ids
        delta, tokens = choice["token_ids"] or [], self._tokens[choice["index"]]
        tokens += delta
        common = {"index": choice["index"], "prompt_tokens": len(self._prompt_ids)}
        logprobs = _output_logprobs(choice.get("logprobs"), delta)
        if self._stream:
            chunk = {"token_ids": delta, "completion_tokens": len(delta), "output_logprobs": logprobs}
            yield pb.GenerateResponse(chunk=common | chunk)
        if choice["finish_reason"]:
            complete = {
                "output_ids": tokens,
                "completion_tokens": len(tokens),
                "finish_reason": choice["finish_reason"],
                "output_logprobs": None if self._stream else logprobs,
                "input_logprobs": _input_logprobs(choice.get("prompt_logprobs"), self._prompt_ids),
            }
            if (stop := choice.get("stop_reason")) is not None:
                complete["matched_stop_str" if isinstance(stop, str) else "matched_token_id"] = stop
            yield pb.GenerateResponse(complete=common | complete)


def _output_logprobs(logprobs: Json | None, token_ids: list[int]) -> Json | None:
    if not logprobs:
        return None
    tops = [
        _top({name.removeprefix("token_id:"): value for name, value in top.items()}) for top in logprobs["top_logprobs"]
    ]
    return {"token_ids": token_ids, "token_logprobs": logprobs["token_logprobs"], "top_logprobs": tops}


def _input_logprobs(positions: list[Json | None] | None, token_ids: list[int]) -> Json | None:
    if not positions:
        return None
    tops = [{token: entry["logprob"] for token, entry in (position or {}).items()} for position in positions]
    own = [{"value": top.get(str(token))} for token, top in zip(token_ids, tops, strict=True)]
    return {"token_ids": token_ids, "token_logprobs": own, "top_logprobs": list(map(_top, tops))}


def _top(by_token: dict[str, float]) -> Json:
    ranked = sorted(by_token.items(), key=lambda item: -item[1])
    return {"token_ids": [int(token) for token, _ in ranked], "values": [value for _, value in ranked]}
