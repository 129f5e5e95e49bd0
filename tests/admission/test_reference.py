import re
from pathlib import Path

import yaml

from admission.config import validated
from admission.policy import Policy
from admission.reference import error_table, limits_page

PAGE = Path(__file__).parents[2] / "docs" / "limits.md"


def test_the_limits_page_is_current() -> None:
    assert PAGE.read_text() == limits_page(), "run: python -m admission.reference > docs/limits.md"


def test_its_sample_config_is_valid() -> None:
    (sample,) = re.findall(r"```yaml\n(.*?)```", limits_page(), re.DOTALL)
    assert list(validated(Policy, yaml.safe_load(sample)).tenants) == ["search", "ops"]


def test_the_api_page_has_every_error_code() -> None:
    assert error_table() in PAGE.with_name("api.md").read_text(), "paste: python -m admission.reference errors"
