"""Messages in every protocol: how much of them vLLM must validate, and what they would make it load.

vLLM tries each message, part and tool against dozens of types on its event loop, so their entries cost
far more than those of a schema, and have tighter limits than `max_json_values`.
"""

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
# Objects under these keys are the caller's own JSON: nothing in them is media, or is validated.
_OPAQUE = frozenset({"input", "arguments", "parameters", "input_schema", "output_schema"})
_LONGEST_PATH = 120  # of a `param`, which is made of the caller's keys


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
            walk.message(message, f"{where}[{index}]")
    return value


def text_or_messages(value: Any, param: str, scope: Scope) -> Any:
    if not isinstance(value, str | list):
        raise invalid(param, "a string or a list", value)
    return messages(value, param, scope) if value and isinstance(value, list) else value


def tools(value: Any, param: str, scope: Scope) -> Any:
    walk = _Walk(param, scope)
    for index, tool in enumerate(values.sized(values.array(value, param), param, scope, "max_tools_bytes")):
        walk.visit(values.mapping(tool, f"{param}[{index}]"), f"{param}[{index}]")
    return value


def documents(value: Any, param: str, scope: Scope) -> Any:
    for index, each in enumerate(values.sized(values.array(value, param), param, scope, "max_template_bytes")):
        if not isinstance(each, dict) or not all(isinstance(text, str) for text in each.values()):
            raise invalid(f"{param}[{index}]", "an object of strings", each)
    return value


def _filled(value: Any, param: str) -> list[Any]:
    if items := values.array(value, param):
        return items
    raise Refusal(Reason.INVALID_VALUE, f"`{param}` is empty. Send at least one message.", param)


class _Walk:
    """Goes by keys, not by a part's `type`, since vLLM reads media from parts of a missing or wrong type."""

    def __init__(self, param: str, scope: Scope) -> None:
        self._param, self._scope = param, scope
        self._parts = self._keys = self._argument_values = 0

    def message(self, message: object, where: str) -> None:
        before = self._parts
        self.visit(values.mapping(message, where), where)
        # vLLM stops at the first bad item of a response's input, but holds some 200 KB of errors for each
        # bad entry inside it.
        parts, most = self._parts - before, self._scope.limits.max_item_parts
        if parts > most and self._scope.route is Route.RESPONSES:
            raise too_many(where, parts, "parts and list entries", most, "max_item_parts")

    def visit(self, node: dict[str, Any], where: str) -> None:
        self._keys += len(node)
        if self._keys > (most := self._scope.limits.max_message_keys):
            raise too_many(self._param, self._keys, "or more keys", most, "max_message_keys")
        for key, value in node.items():
            if key == "input_examples":  # sample arguments of an Anthropic tool, which vLLM does not read
                continue
            if key in _URLS:
                self._url(value.get("url") if isinstance(value, dict) else value, f"{where}.{key}")
            elif key == "source" and isinstance(value, dict) and value.get("type") == "url":
                self._url(value.get("url"), f"{where}.source.url")
            elif key in _EMBEDS or (key == "type" and isinstance(value, str) and value in _EMBEDS):
                self._scope.require(Steering.EMBEDS, where)
            elif key == "arguments" and isinstance(value, str):
                self._arguments(value, f"{where}.{key}")
            if isinstance(value, list) or (isinstance(value, dict) and key not in _OPAQUE):
                self._descend(value, f"{where}.{key[:40]}" if len(where) < _LONGEST_PATH else where)

    def _descend(self, value: Any, where: str) -> None:
        if isinstance(value, dict):
            self.visit(value, where)
            return
        self._parts += len(value)
        if self._parts > (most := self._scope.limits.max_content_parts):
            raise too_many(self._param, self._parts, "or more parts and list entries", most, "max_content_parts")
        for index, item in enumerate(value):
            if isinstance(item, dict | list):
                self._descend(item, f"{where}[{index}]" if len(where) < _LONGEST_PATH else where)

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
