"""Writes each kind of grammar as the input of each engine."""

import json
from typing import NamedTuple

import llguidance
from llguidance.gbnf_to_lark import gbnf_to_lark

from admission.errors import Reason, Refusal
from compile_tier.grammars.matchers import EngineError
from compile_tier.grammars.regexes import for_xgrammar, nests_repeats
from compile_tier.grammars.tags import StructuralTag
from compile_tier.plan import Form
from compile_tier.schemas.schema import Schema
from compile_tier.spec import Kind, Spec


class Candidate(NamedTuple):
    """A form for XGrammar, and what is known of it before it is compiled."""

    form: Form
    suits: bool = True  # it is as exact as llguidance's form, and nothing in its shape looks costly
    open_ended: bool = False


def llguidance_form(spec: Spec, special_texts: frozenset[str]) -> Form:
    match spec.kind:
        case Kind.JSON:
            schema = _schema(spec)
            unchecked = tuple((each.pointer, each.keyword) for each in schema.llguidance.unchecked)
            return Form(Kind.LARK, f"start: {schema.lark}", unchecked=unchecked)
        case Kind.REGEX:
            pattern = spec.source.removeprefix("^")
            if pattern.endswith("$") and not pattern.endswith("\\$"):
                pattern = pattern[:-1]
            return Form(Kind.LARK, f"start: /{llguidance.regex_to_lark(f'(?:{pattern})', 'dws')}/")
        case Kind.CHOICE:
            return Form(Kind.LARK, f"start: CHOICE\nCHOICE: {_alternatives(spec.source)}")
        case Kind.EBNF:
            try:
                return Form(Kind.LARK, gbnf_to_lark(spec.source))
            except Exception as error:  # the converter raises the base class
                raise EngineError(str(error)) from None
        case Kind.LARK:
            return Form(Kind.LARK, spec.source)
        case Kind.TAG:
            return StructuralTag(spec).for_llguidance(special_texts)


def xgrammar_form(spec: Spec) -> Candidate:
    match spec.kind:
        case Kind.JSON:
            schema = _schema(spec)
            unchecked = tuple((each.pointer, each.keyword) for each in schema.xgrammar.unchecked)
            text = json.dumps(schema.xgrammar.schema, ensure_ascii=False)
            form = Form(Kind.JSON, text, schema.xgrammar_options, unchecked)
            return Candidate(form, _suits([schema]), bool(schema.patterns))
        case Kind.REGEX:
            return Candidate(
                Form(Kind.REGEX, for_xgrammar(spec.source)), not nests_repeats(spec.source), open_ended=True
            )
        case Kind.CHOICE:
            if "\\u0000" in spec.source:
                raise EngineError("XGrammar cannot match a NUL character")
            return Candidate(Form(Kind.EBNF, f"root ::= {_alternatives(spec.source)}"))
        case Kind.EBNF | Kind.LARK:
            return Candidate(Form(spec.kind, spec.source), open_ended=True)
        case Kind.TAG:
            tag = StructuralTag(spec)
            form = tag.for_xgrammar()
            has_rules = not spec.from_tools or any(schema.patterns for schema in tag.schemas)
            return Candidate(form, _suits(tag.schemas), has_rules)


def _schema(spec: Spec) -> Schema:
    try:
        source = json.loads(spec.source)
    except ValueError as error:
        raise Refusal(Reason.GRAMMAR_INVALID, f"The schema is not JSON: {error}.") from None
    return Schema(source, closed=spec.closed, whitespace=spec.whitespace)


def _suits(schemas: list[Schema]) -> bool:
    return all(each.xgrammar_suits and not any(map(nests_repeats, each.patterns)) for each in schemas)


def _alternatives(choices: str) -> str:
    literals = (json.dumps(choice, ensure_ascii=False) for choice in json.loads(choices))
    return " | ".join(literals).replace("\x7f", "\\u007f")
