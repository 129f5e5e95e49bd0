"""A settings file with two tenants, and a way to load one."""

from pathlib import Path

from admission.config import read_config, validated
from admission.policy import Policy, key_digest

SECRET = "sk-very-secret"
ENVIRON = {"SEARCH_KEY": SECRET + "\n", "EMPTY_KEY": ""}
CONFIG = f"""\
limits:
  max_n: 4
  max_body_bytes: 1 MiB
allow: [priority, embeds]
tenants:
  search:
    keys_env: [SEARCH_KEY]
    weight: 2
    limits:
      max_grammar_bytes: 16KiB
  ops:
    key_sha256: {key_digest("root").upper()}
    operator: true
"""


def load(tmp_path: Path, content: str | bytes) -> Policy:
    path = tmp_path / "config.yaml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return validated(Policy, read_config(path))
