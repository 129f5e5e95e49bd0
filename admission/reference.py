"""Writes the reference pages from the code.

python -m admission.reference > docs/limits.md
python -m admission.reference errors
"""

import argparse
from collections.abc import Iterable
from importlib.resources import files
from string import Template

from pydantic import ByteSize

from admission.errors import Reason
from admission.headers import FORWARDED
from admission.limits import GIB, KIB, MIB, Limits
from admission.policy import Policy, TenantPolicy
from admission.request import Route
from admission.rules import RULES, Rule
from admission.steering import COVERS


def limits_page() -> str:
    settings = Policy.model_fields | {
        f"tenants.NAME.{name}": field for name, field in TenantPolicy.model_fields.items()
    }
    return Template(files("admission").joinpath("limits.md.in").read_text()).substitute(
        limits=_table(
            ("Limit", "Default", "What it bounds"),
            ((f"`{name}`", _amount(f.default), f.description) for name, f in Limits.model_fields.items()),
        ),
        settings=_table(("Setting", "Meaning"), ((f"`{name}`", f.description) for name, f in settings.items())),
        fields=_field_table(),
        steering=_table(("Name", "What it allows"), ((f"`{name}`", text) for name, text in COVERS.items())),
        headers=", ".join(f"`{name}`" for name in FORWARDED),
    )


def error_table() -> str:
    rows = ((f"`{reason.value}`", reason.status, reason.meaning) for reason in Reason)
    return _table(("Code", "Status", "Meaning"), rows) + "\n"


def _field_table() -> str:
    names: dict[tuple[str, str], list[str]] = {}
    for name, rule in RULES.items():
        names.setdefault((_routes(rule), _says(rule)), []).append(f"`{name}`")
    return _table(("Field", "Routes", "Rule"), ((", ".join(same), *key) for key, same in names.items()))


def _routes(rule: Rule) -> str:
    if rule.routes == set(Route):
        return "all"
    return ", ".join(route.name.lower().removeprefix("chat_") for route in Route if route in rule.routes) or "none"


def _says(rule: Rule) -> str:
    if rule.steering:
        return f"Needs `{rule.steering}` in `allow`. {rule.says}"
    return f"{rule.says}. Refused on other routes that generate" if rule.binding else rule.says


def _amount(value: float) -> str:
    if isinstance(value, ByteSize):
        for unit, size in (("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
            if value % size == 0:
                return f"{value // size} {unit}"
    return f"{value:g} s" if isinstance(value, float) else f"{value:,}"


def _table(head: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (head, ("---",) * len(head), *rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print a reference page as Markdown.")
    parser.add_argument("page", nargs="?", choices=("limits", "errors"), default="limits")
    print(limits_page() if parser.parse_args().page == "limits" else error_table(), end="")
