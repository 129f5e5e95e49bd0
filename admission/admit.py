"""The one way in: every request, of every route and protocol, passes through `admit`."""

from collections.abc import Mapping
from typing import Any

import msgspec

from admission import values
from admission.body import Splitter, read_field
from admission.combinations import check_combinations
from admission.constraints import settle_constraint
from admission.errors import Reason, Refusal, excerpt, unsupported
from admission.headers import forwarded_headers
from admission.limits import Limits
from admission.nesting import WRAPPER_LEVELS
from admission.python_body import to_json
from admission.request import Admitted, ModelFacts, Route
from admission.rules import GENERATING, REQUIRED, RULES
from admission.scope import Scope

_SPLITTER = Splitter(RULES)


def admit(
    route: Route,
    body: bytes | Mapping[str, Any],
    headers: Mapping[str, str],
    limits: Limits,
    allowed: frozenset[str],
    models: Mapping[str, ModelFacts],
) -> Admitted:
    """Check a request and write it afresh, or raise `Refusal`.

    `headers` are in lower case, `allowed` holds names of `Steering`, and `models` is keyed by deployment.
    """
    if isinstance(body, Mapping):
        body = to_json(body, limits, max((facts.max_model_len for facts in models.values()), default=0))
    texts = _SPLITTER.split(body, limits)
    deployment, name = _pick_model(texts.pop("model", b'""'), limits, models)
    scope = Scope(route, limits, models[deployment], allowed)
    forwarded = forwarded_headers(headers, scope)
    fields = {"model": name} | _apply_rules(texts, scope)
    constraint = settle_constraint(fields, scope)
    if route in GENERATING:
        sizes = {name: len(text) for name, text in texts.items() if route in RULES[name].routes}
        check_combinations(fields, sizes, scope)
    if route is Route.RESPONSES:
        fields["store"] = False  # the API's default is true
    stream = bool(fields.get("stream"))
    return Admitted(route, deployment, msgspec.json.encode(fields), forwarded, stream, constraint)


def _pick_model(text: bytes, limits: Limits, models: Mapping[str, ModelFacts]) -> tuple[str, str]:
    name = values.string(read_field(text, "model", limits, limits.max_json_values)[0], "model")
    for deployment, facts in models.items():
        if not name or name in facts.names:
            return deployment, name or facts.names[0]
    message = f"The model {excerpt(name)} is not served here. GET /v1/models lists those that are."
    raise Refusal(Reason.MODEL_NOT_FOUND, message, "model")


def _apply_rules(texts: dict[str, bytes], scope: Scope) -> dict[str, Any]:
    route, fields, room = scope.route, {}, scope.limits.max_json_values
    for name, text in texts.items():
        rule = RULES[name]
        applies, lost = route in rule.routes, rule.binding and route in GENERATING
        if not (applies or lost or rule.steering):
            continue
        free = scope.facts.max_model_len if name in ("prompt", "tokens") else 0
        slack = WRAPPER_LEVELS if rule.holds_schemas else 0
        value, count = read_field(text, name, scope.limits, room + free, slack)
        room -= max(count - free, 0)
        if rule.steering:
            if not value:  # a default that a client spells out steers nothing
                continue
            scope.require(rule.steering, name)
        if applies:
            if (checked := rule.check(value, name, scope)) is not None:
                fields[name] = checked
        elif lost and value:
            raise unsupported(name, f"would be ignored on {route}. Use {Route.CHAT}.")
    if (required := REQUIRED.get(route)) and fields.keys().isdisjoint(required):
        wanted = " or ".join(f"`{name}`" for name in required)
        raise Refusal(Reason.INVALID_VALUE, f"{route} needs {wanted}.", required[0])
    return fields
