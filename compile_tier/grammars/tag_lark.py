"""Writes a structural tag in llguidance's Lark, so that new tools start as fast as new schemas.

llguidance's lexer is greedy, so free text is only safe as a tag's outermost format. Other tags, like those
that name tokens or write XML, are left to XGrammar. Each `json_schema` must already be the body of a rule.
"""

import json

from compile_tier.grammars.matchers import EngineError
from compile_tier.tag_schemas import Json, is_json

_SUFFIXES = {"optional": "?", "plus": "+", "star": "*"}


class LarkWriter:
    def __init__(self, special_texts: frozenset[str]) -> None:
        self._special_texts = special_texts
        self._rules: dict[str, str] = {}  # from body to name, so that a repeated schema is compiled once

    def write(self, root: Json) -> str:
        head = self._triggered(root) if root["type"] == "triggered_tags" else f"start: {self._format(root)}"
        return "\n".join([head, *(f"{name}: {body}" for body, name in self._rules.items())])

    def _format(self, node: Json) -> str:
        match node["type"]:
            case "const_string":
                return self._literal(node["value"])
            case "json_schema" if is_json(node) and not node["excludes"] and not node["any_order"]:
                return self._rule(node["json_schema"])
            case "sequence" | "or" if node["elements"]:
                joint = " | " if node["type"] == "or" else " "
                return self._rule(joint.join(map(self._format, node["elements"])))
            case "optional" | "plus" | "star":
                return self._rule(f"({self._format(node['content'])}){_SUFFIXES[node['type']]}")
            case "tag":
                return self._tag(node)
            case "tags_with_separator" if node["tags"]:
                tag = self._rule(" | ".join(map(self._tag, node["tags"])))
                more = "" if node["stop_after_first"] else f"({self._literal(node['separator'])} {tag})*"
                return self._rule(f"({tag} {more}){'' if node['at_least_one'] else '?'}")
        raise EngineError(f"llguidance cannot run this tag's `{node['type']}` format")

    def _tag(self, node: Json, trigger: str = "") -> str:
        begin = self._literal(node["begin"].removeprefix(trigger) if trigger else node["begin"])
        ends = node["end"] if isinstance(node["end"], list) else [node["end"]]
        return self._rule(f"{begin} {self._format(node['content'])} ({' | '.join(map(self._literal, ends))})")

    def _triggered(self, node: Json) -> str:
        groups = {
            trigger: [tag for tag in node["tags"] if str(tag["begin"]).startswith(trigger)]
            for trigger in node["triggers"]
        }
        partitioned = all(groups) and all(groups.values()) and sum(map(len, groups.values())) == len(node["tags"])
        if node["excludes"] or not groups or not partitioned:
            raise EngineError("llguidance cannot run these triggered tags")
        lines, calls = [r"TEXT: /(.|\n)*/"], []
        for index, (trigger, tags) in enumerate(groups.items()):
            lines.append(f"trigger{index}[lazy]: TEXT {self._literal(trigger)}")
            calls.append(f"trigger{index} ({' | '.join(self._tag(tag, trigger) for tag in tags)})")
        call = self._rule(" | ".join(calls))
        rest = f"{call} | TEXT" if node["stop_after_first"] else f"{call}* TEXT"
        if node["at_least_one"]:
            first = self._rule(" | ".join(map(self._tag, node["tags"])))
            rest = first if node["stop_after_first"] else f"{first} {rest}"
        return "\n".join([f"start: {rest}", *lines])

    def _literal(self, text: object) -> str:
        # XGrammar lets a special token stand for its text, and a model trained on that token needs it to.
        if not isinstance(text, str) or any(special in text for special in self._special_texts):
            raise EngineError("llguidance cannot run a tag that holds special tokens")
        return json.dumps(text, ensure_ascii=False)

    def _rule(self, body: str) -> str:
        return self._rules.setdefault(body, f"rule{len(self._rules)}")
