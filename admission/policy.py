"""What the operator decides: limits, tenants and their keys, and what callers may steer."""

import hashlib
import re
from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_serializer,
    model_validator,
)

from admission.config import ConfigError, validated
from admission.limits import Limits
from admission.steering import Steering

ANONYMOUS = "anonymous"


def key_digest(key: str) -> str:
    return hashlib.sha256(key.strip().encode(errors="replace")).hexdigest()


def _tenant_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name):
        raise ValueError("a tenant's name is 1 to 63 letters, digits, '_', '.' or '-'")
    return name


def _digest(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text):
        raise ValueError('expected 64 hex digits, as from: printf %s "$KEY" | sha256sum')
    if text.lower() == key_digest(""):
        raise ValueError("this is the hash of an empty key")
    return text.lower()


def _steering_name(name: str) -> str:
    if name not in list(Steering):
        raise ValueError(f"expected one of {', '.join(Steering)}")
    return name


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else [] if value is None else value


def _section(value: object) -> object:
    return {} if value is None else value  # as when every line under it is commented out


_LISTED, _SECTION = BeforeValidator(_listed), BeforeValidator(_section)
STRICT = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, use_attribute_docstrings=True)


class TenantPolicy(BaseModel):
    model_config = STRICT

    keys_env: Annotated[tuple[str, ...], _LISTED] = Field(default=(), repr=False)
    """Environment variables that each hold one key."""
    key_sha256: Annotated[tuple[Annotated[str, AfterValidator(_digest)], ...], _LISTED] = Field(default=(), repr=False)
    """SHA-256 hashes of keys, in hex."""
    weight: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1.0
    """The tenant's share of compile time, relative to others'."""
    operator: bool = False
    """Whether its keys open the operator's routes."""
    limits: Annotated[Limits, _SECTION] = Limits()
    """Limits that replace the general ones. Those not named here stay as they are."""

    @model_validator(mode="after")
    def _has_a_key(self) -> Self:
        if not self.keys_env and not self.key_sha256:
            raise ValueError("a tenant needs a key: set `keys_env` or `key_sha256`")
        return self

    @field_serializer("limits")
    def _only_overrides(self, limits: Limits) -> dict[str, Any]:
        return limits.model_dump(mode="json", exclude_unset=True)


class Policy(BaseModel):
    model_config = STRICT

    limits: Annotated[Limits, _SECTION] = Limits()
    """Limits for every tenant."""
    tenants: Annotated[dict[Annotated[str, AfterValidator(_tenant_name)], TenantPolicy], _SECTION] = {}
    """Tenants by name. With none, no key is asked for."""
    allow: Annotated[frozenset[Annotated[str, AfterValidator(_steering_name)]], _LISTED] = frozenset()
    """Steering fields and headers that callers may use."""
    auth_disabled: bool = False
    """Serve beyond loopback with no keys."""

    @model_validator(mode="after")
    def _keys_are_unambiguous(self) -> Self:
        if self.auth_disabled and self.tenants:
            raise ValueError("auth_disabled: keys are configured too; remove either this or the keys")
        owners: dict[str, str] = {}
        for name, tenant in self.tenants.items():
            for digest in tenant.key_sha256:
                if (owner := owners.setdefault(digest, name)) != name:
                    raise ValueError(f"tenants.{name}.key_sha256: tenant `{owner}` has the same key")
        return self

    @field_serializer("allow")
    def _in_order(self, allow: frozenset[str]) -> list[str]:
        return sorted(allow)  # Serve reconfigures a deployment whenever its config looks different

    def with_api_keys(self, keys: Iterable[str]) -> Self:
        """Add an operator tenant for each `--api-key`: key-1, key-2 and so on."""
        tenants = dict(self.tenants)
        for number, digest in enumerate(dict.fromkeys(map(key_digest, keys)), 1):
            if digest == key_digest(""):
                raise ConfigError(f"--api-key: key {number} is empty")
            if (name := f"key-{number}") in tenants:
                raise ConfigError(f"tenants.{name}: --api-key needs this name; rename the tenant")
            tenants[name] = TenantPolicy(key_sha256=(digest,), operator=True)
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return validated(type(self), given | {"tenants": tenants})
