import json
import traceback
from pathlib import Path
from typing import Any

import pytest

from admission.config import ConfigError, read_config, validated
from admission.limits import Limits
from admission.policy import Policy, key_digest
from admission.tenants import Tenants
from tests.admission.settings import CONFIG, ENVIRON, SECRET, load


def test_a_policy_survives_a_trip_through_json(tmp_path: Path) -> None:
    policy = load(tmp_path, CONFIG).with_api_keys(["a"])
    copy = Policy.model_validate(json.loads(json.dumps(policy.model_dump(mode="json"))))
    assert copy.model_dump(mode="json") == policy.model_dump(mode="json")
    headers = {"x-api-key": SECRET}
    assert Tenants(copy, ENVIRON).authenticate(headers) == Tenants(policy, ENVIRON).authenticate(headers)


@pytest.mark.parametrize(
    ("data", "says"),
    [
        ({"limits": {"max_nn": 1}}, "limits.max_nn: there is no such setting here; did you mean `max_n`?"),
        ({"limits": {"max_n": 0}}, "limits.max_n: Input should be greater than 0"),
        ({"limits": {"max_n": True}}, "limits.max_n: write a number"),
        ({"limits": {"max_body_bytes": "16,000"}}, "limits.max_body_bytes: write a number of bytes"),
        ({"limits": {"max_body_bytes": "0 KiB"}}, "limits.max_body_bytes: Input should be greater than 0"),
        ({"allow": ["everything"]}, "allow[0]: expected one of chat_template"),
        ({"tenants": {"a b": {"keys_env": "K"}}}, "tenants.a b: a tenant's name is"),
        ({"tenants": {"a": {}}}, "tenants.a: a tenant needs a key"),
        ({"tenants": {"a": {"key": SECRET}}}, "tenants.a.key: there is no such setting"),
        ({"tenants": {"a": {"key_sha256": [SECRET]}}}, "tenants.a.key_sha256[0]: expected 64 hex digits"),
        ({"tenants": {"a": {"keys_env": [SECRET]}}}, "tenants.a.keys_env[0]: the environment variable that"),
        (
            {"tenants": {"a": {"keys_env": ["EMPTY_KEY"]}}},
            "tenants.a.keys_env[0]: the environment variable EMPTY_KEY",
        ),
        (
            {"tenants": {"a": {"key_sha256": key_digest(SECRET)}, "b": {"keys_env": "SEARCH_KEY"}}},
            "tenants.b.keys_env[0]: tenant `a` has the same key",
        ),
        ({"auth_disabled": True, "tenants": {"a": {"keys_env": "SEARCH_KEY"}}}, "auth_disabled: keys are"),
    ],
)
def test_a_bad_setting_is_named_with_its_cause_and_no_key(data: dict[str, Any], says: str) -> None:
    with pytest.raises(ConfigError) as caught:
        Tenants(validated(Policy, data), ENVIRON)
    assert str(caught.value).startswith(says)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_an_empty_api_key_is_an_error() -> None:
    with pytest.raises(ConfigError, match="--api-key"):
        Policy().with_api_keys([" "])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_reads_the_same_as_windows_saves_it(tmp_path: Path, encoding: str) -> None:
    assert load(tmp_path, CONFIG.replace("\n", "\r\n").encode(encoding)) == load(tmp_path, CONFIG)


@pytest.mark.parametrize("indent", [None, 2, "\t"])
def test_json_is_a_config_too(tmp_path: Path, indent: int | str | None) -> None:
    text = json.dumps({"limits": {"mask_seconds": 1e-05}}, indent=indent)
    assert load(tmp_path, text).limits == Limits(mask_seconds=1e-5)


@pytest.mark.parametrize("text", ["", "# nothing\n", "limits:\ntenants:\nallow:\n"])
def test_an_empty_config_is_the_default(tmp_path: Path, text: str) -> None:
    assert load(tmp_path, text) == Policy()


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("limits:\n  max_n: 1\n  max_n: 2\n", "line 3: `max_n` is set twice"),
        ('{"allow": [],\n"allow": []}', "line 2: `allow` is set twice"),
        ("limits:\n\tmax_n: 1\n", "line 2: YAML does not allow a tab"),
        ("limits:\n  max_n:\xa01\n  max_tools: 2\n", "line 2: YAML does not read a no-break space"),
        (f"a: [{SECRET}\nb: 1\n", "line 2: "),
        ("- a\n", "expected settings"),
        (b"# caf\xe9\n", "save it as UTF-8"),
    ],
)
def test_an_unreadable_config_names_the_line_and_cause(tmp_path: Path, text: str | bytes, says: str) -> None:
    with pytest.raises(ConfigError) as caught:
        load(tmp_path, text)
    assert says in str(caught.value)
    assert SECRET not in str(caught.value)


def test_a_missing_config_is_named(tmp_path: Path) -> None:
    with pytest.raises(ConfigError, match=r"absent\.yaml: No such file"):
        read_config(tmp_path / "absent.yaml")
