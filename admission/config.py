"""Reads a config file, and explains what is wrong with one without showing its values."""

import codecs
import difflib
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

Model = TypeVar("Model", bound=BaseModel)

_NO_BREAK_SPACE = re.compile(rb"(?m)^ *(?:- )?(?:[\w.-]+:)?\xc2\xa0")  # as indentation, or after a key


class ConfigError(Exception):
    """The configuration cannot be used. The message names the setting or line, and the cause."""


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"`{key.value}` is set twice; keep one"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_config(path: str | Path) -> dict[str, Any]:
    """The settings in a YAML or JSON file. An empty file has none."""
    try:
        content = Path(path).read_bytes()
        if content.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
            content = content.replace(b"\t", b" ")  # JSON may be indented with tabs, which PyYAML rejects
        data = yaml.load(content, _Loader)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which could hold a key
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ": ".join(filter(None, (error.context, error.problem)))
        if "'\\t'" in cause:
            cause = "YAML does not allow a tab here; use spaces"
        elif pasted := _NO_BREAK_SPACE.search(content):  # PyYAML stumbles only on a later line
            line = f", line {len(content[: pasted.end()].splitlines())}"
            cause = "YAML does not read a no-break space as a space; type a plain one"
        raise ConfigError(f"{path}{line}: {cause}") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{path}, position {error.position}: {error.reason}; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: a value cannot be read ({type(error).__name__}); put it in quotes") from None
    if data is not None and not isinstance(data, dict):
        raise ConfigError(f"{path}: expected settings, as `name: value` lines")
    return data or {}


def validated(model_class: type[Model], data: object) -> Model:
    try:
        return model_class.model_validate(data)
    except ValidationError as error:
        lines = [_explain(detail, model_class) for detail in error.errors(include_input=False)]
        raise ConfigError("\n".join(lines)) from None


def _explain(detail: ErrorDetails, model_class: type[BaseModel]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in detail["loc"] if step != "[key]")
    setting, cause = "".join(steps).removeprefix("."), detail["msg"].removeprefix("Value error, ")
    if detail["type"] == "extra_forbidden":
        close = difflib.get_close_matches(str(detail["loc"][-1]), _setting_names(model_class), n=1)
        cause = "there is no such setting" + (f" here; did you mean `{close[0]}`?" if close else "")
    elif detail["type"] in ("model_type", "dict_type"):
        cause = "expected `name: value` lines under it, with a plain space after each colon"
    return f"{setting}: {cause}" if setting else cause


def _setting_names(annotation: object) -> set[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        return set(fields).union(*(_setting_names(field.annotation) for field in fields.values()))
    return set().union(*map(_setting_names, get_args(annotation)))
