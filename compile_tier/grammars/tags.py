"""Structural tags, which is also what vLLM makes of tools, as each engine's input."""

import json
from collections import defaultdict
from collections.abc import Callable

import xgrammar
from pydantic import ValidationError

from admission.errors import Reason, Refusal
from admission.request import Whitespace
from compile_tier.grammars.matchers import EngineError
from compile_tier.grammars.regexes import for_xgrammar
from compile_tier.grammars.tag_lark import LarkWriter
from compile_tier.plan import Form
from compile_tier.schemas.schema import Schema, Written
from compile_tier.schemas.whitespace import MAX_GAP
from compile_tier.spec import Kind, Spec
from compile_tier.tag_schemas import Embedded, Json, embedded_schemas, formats, is_json, root_format


class StructuralTag:
    """A tag whose schemas are rewritten like any other. Each instance gives one form."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._root = _read(spec.source)
        self._embedded: list[tuple[Embedded, Schema]] = []
        distinct: dict[str, Schema] = {}  # tool formats repeat a schema for each spelling of a call
        for each in embedded_schemas(self._root):
            text = json.dumps(each.node["json_schema"])
            if text not in distinct:
                distinct[text] = self._schema(each)
            self._embedded.append((each, distinct[text]))
        self.schemas = list(distinct.values())

    def for_llguidance(self, special_texts: frozenset[str]) -> Form:
        for each, schema in self._embedded:
            each.node["json_schema"] = schema.lark
        lark = LarkWriter(special_texts).write(self._root)
        return Form(Kind.LARK, lark, unchecked=self._unchecked(lambda schema: schema.llguidance))

    def for_xgrammar(self) -> Form:
        for node, _, _ in formats(self._root):
            if node.get("type") == "regex":
                node["pattern"] = for_xgrammar(node["pattern"])
        for (node, _, _), schema in self._embedded:
            if is_json(node) and not node.get("excludes") and not node.get("any_order"):
                # A tag's json_schema format has no option for fixed whitespace; the grammar of one does.
                grammar = xgrammar.Grammar.from_json_schema(schema.xgrammar.schema, **schema.xgrammar_options)
                node.clear()
                node.update(type="grammar", grammar=str(grammar))
            else:
                gap = MAX_GAP if self._spec.whitespace is Whitespace.FREE else 2
                node.update(
                    json_schema=schema.xgrammar.schema,
                    max_whitespace_cnt=node.get("max_whitespace_cnt") or gap,
                )
        text = json.dumps({"type": "structural_tag", "format": self._root}, ensure_ascii=False)
        return Form(Kind.TAG, text, unchecked=self._unchecked(lambda schema: schema.xgrammar))

    def _schema(self, embedded: Embedded) -> Schema:
        spec = self._spec
        try:
            return Schema(embedded.node["json_schema"], closed=spec.closed, whitespace=spec.whitespace)
        except Refusal as refusal:
            where = f"after {embedded.begin[:80]!r}" if embedded.begin else f"at {embedded.pointer}"
            raise Refusal(refusal.reason, f"In the schema {where}: {refusal.message}") from None

    def _unchecked(self, form_of: Callable[[Schema], Written]) -> tuple[tuple[str, str], ...]:
        unchecked, by_begin = [], defaultdict(set)
        for embedded, schema in self._embedded:
            by_begin[embedded.begin].add(schema)
        for embedded, schema in self._embedded:
            for each in form_of(schema).unchecked:
                pointer = embedded.pointer + each.pointer
                if not self._spec.from_tools and (embedded.begin is None or len(by_begin[embedded.begin]) > 1):
                    raise EngineError(
                        f"no mask enforces `{each.keyword}` at {pointer}, and the finish check can find a "
                        "schema's JSON only right after a `begin` text that no other schema has"
                    )
                unchecked.append((pointer, each.keyword))
        return tuple(unchecked)


def _read(source: str) -> Json:
    try:
        tag = xgrammar.StructuralTag.model_validate({"format": root_format(json.loads(source))})
    except ValidationError as error:
        fault = error.errors()[0]
        cause = f"{fault['msg'][:200]} at {'/'.join(map(str, fault['loc']))}"
    except KeyError as error:
        cause = f"{error} is missing"
    except (ValueError, TypeError, AttributeError) as error:
        cause = str(error)
    else:
        root: Json = tag.format.model_dump()
        return root
    raise Refusal(Reason.GRAMMAR_INVALID, f"The structural tag is malformed: {cause}.")
