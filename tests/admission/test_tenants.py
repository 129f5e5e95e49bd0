from pathlib import Path

import pytest

from admission.errors import Reason, Refusal
from admission.policy import Policy
from admission.tenants import Tenants
from tests.admission.settings import CONFIG, ENVIRON, SECRET, load


def test_with_no_keys_everyone_is_the_operator() -> None:
    tenants = Tenants(Policy())
    tenant = tenants.authenticate({"authorization": "Bearer anything"})
    assert (tenants.keyed, tenant.name, tenant.operator) == (False, "anonymous", True)


@pytest.mark.parametrize(
    "headers",
    [
        {"authorization": f"Bearer {SECRET}"},
        {"authorization": f"bearer  {SECRET}"},
        {"x-api-key": SECRET},
        {"authorization": "Bearer placeholder", "x-api-key": SECRET},
    ],
)
def test_a_key_finds_its_tenant_whose_limits_override_the_general_ones(tmp_path: Path, headers: dict[str, str]) -> None:
    tenant = Tenants(load(tmp_path, CONFIG), ENVIRON).authenticate(headers)
    assert (tenant.name, tenant.weight, tenant.operator) == ("search", 2, False)
    assert (tenant.limits.max_grammar_bytes, tenant.limits.max_n) == (16384, 4)


@pytest.mark.parametrize("value", ["", "Bearer", "Bearer ", f"Basic {SECRET}", f"Bearer {SECRET}x", "Bearer é\ud800"])
def test_any_other_key_is_turned_away(value: str) -> None:
    with pytest.raises(Refusal) as caught:
        Tenants(Policy().with_api_keys([SECRET])).authenticate({"authorization": value})
    assert caught.value.reason is Reason.UNAUTHENTICATED
    assert SECRET not in caught.value.message


def test_each_api_key_is_an_operator_tenant_and_only_its_hash_is_kept() -> None:
    class Settings(Policy):
        port: int = 0

    policy = Settings(port=1).with_api_keys(["a", SECRET, "a"])
    tenants = Tenants(policy)
    tenant = tenants.authenticate({"x-api-key": SECRET})
    assert (list(policy.tenants), tenant.name, tenant.operator, policy.port) == (
        ["key-1", "key-2"],
        "key-2",
        True,
        1,
    )
    assert SECRET not in repr(policy) + policy.model_dump_json() + repr(vars(tenants))
