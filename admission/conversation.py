"""Messages in every protocol: how many there are, and what they would make the server load."""

from typing import Any

from admission import values
from admission.body import too_many_values
from admission.errors import Reason, Refusal, invalid, too_many
from admission.nesting import parse_nested, surely_more_values
from admission.request import Route
from admission.scope import Scope
from admission.steering import Steering

_URLS = frozenset({"image_url", "audio_url", "video_url", "file_url"})
_EMBEDS = frozenset({"prompt_embeds", "image_embeds", "audio_embeds", "video_embeds"})
# A call's arguments and a tool's definition: the caller's own JSON, in which nothing is media.
_OPAQUE = frozenset({"input", "arguments", "tool", "tools"})


def messages(value: Any, param: str, scope: Scope) -> Any:
    """A conversation, or in a batch a list of them."""
    if scope.route is not Route.CHAT_BATCH:
        conversations = {param: value}
    elif len(_filled(value, param)) > scope.limits.max_sequences:
        raise too_many(param, len(value), "conversations", scope.limits.max_sequences, "max_sequences")
    else:
        conversations = {f"{param}[{index}]": each for index, each in enumerate(value)}
    count = sum(len(_filled(each, where)) for where, each in conversations.items())
    if count > scope.limits.max_messages:
        raise too_many(param, count, "messages", scope.limits.max_messages, "max_messages")
    walk = _Walk(param, scope)
    for where, conversation in conversations.items():
        for index, message in enumerate(conversation):
            walk.visit(values.mapping(message, f"{where}[{index}]"), f"{where}[{index}]")
    return value


def text_or_messages(value: Any, param: str, scope: Scope) -> Any:
    if not isinstance(value, str | list):
        raise invalid(param, "a string or a list", value)
    return messages(value, param, scope) if value and isinstance(value, list) else value


def _filled(value: Any, param: str) -> list[Any]:
    if items := values.array(value, param):
        return items
    raise Refusal(Reason.INVALID_VALUE, f"`{param}` is empty. Send at least one message.", param)


class _Walk:
    """Goes by keys, not by a part's `type`, since vLLM reads media from parts of a missing or wrong type."""

    def __init__(self, param: str, scope: Scope) -> None:
        self._param, self._scope = param, scope
        self._parts = self._argument_values = 0

    def visit(self, node: dict[str, Any], where: str) -> None:
        for key, value in node.items():
            if key in _URLS:
                self._url(value.get("url") if isinstance(value, dict) else value, f"{where}.{key}")
            elif key in _EMBEDS or (key == "type" and isinstance(value, str) and value in _EMBEDS):
                self._scope.require(Steering.EMBEDS, where)
            elif key == "arguments" and isinstance(value, str):
                self._arguments(value, f"{where}.{key}")
            elif isinstance(value, dict | list) and key not in _OPAQUE:
                if key == "source" and isinstance(value, dict) and value.get("type") == "url":
                    self._url(value.get("url"), f"{where}.source.url")
                self._descend(value, f"{where}.{key[:40]}")

    def _descend(self, value: Any, where: str) -> None:
        if isinstance(value, dict):
            self.visit(value, where)
            return
        self._parts += len(value)
        if self._parts > (most := self._scope.limits.max_content_parts):
            raise too_many(self._param, self._parts, "or more content parts", most, "max_content_parts")
        for index, item in enumerate(value):
            if isinstance(item, dict | list):
                self._descend(item, f"{where}[{index}]")

    def _url(self, url: object, where: str) -> None:
        if url and values.string(url, where)[:5].lower() != "data:":
            self._scope.require(Steering.MEDIA_URLS, where, "Send the media as a data: URL")

    def _arguments(self, text: str, where: str) -> None:
        """vLLM parses the arguments of earlier calls, so the limits on JSON hold inside them too."""
        limits, data = self._scope.limits, text.encode()
        room = limits.max_json_values - self._argument_values
        if surely_more_values(data, room):
            raise too_many_values(where, limits)
        try:
            count = parse_nested(data, where, limits.max_depth)[1]
        except ValueError:
            return  # vLLM decides what becomes of a malformed call
        if count > room:
            raise too_many_values(where, limits)
        self._argument_values += count
