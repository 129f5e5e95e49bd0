"""Who is calling."""

import hmac
import os
import re
from collections.abc import Iterator, Mapping

from msgspec import Struct

from admission.config import ConfigError
from admission.errors import Reason, Refusal
from admission.limits import Limits
from admission.policy import ANONYMOUS, Policy, TenantPolicy, key_digest


class Tenant(Struct, frozen=True):
    name: str
    weight: float
    limits: Limits
    operator: bool


class Tenants:
    """Holds only hashes of keys. Raises `ConfigError` if a key is missing from the environment or shared."""

    def __init__(self, policy: Policy, environ: Mapping[str, str] = os.environ) -> None:
        self._anonymous = Tenant(ANONYMOUS, 1.0, policy.limits, operator=True)
        self._by_digest: dict[str, Tenant] = {}
        for name, given in policy.tenants.items():
            overrides = {key: getattr(given.limits, key) for key in given.limits.model_fields_set}
            tenant = Tenant(name, given.weight, policy.limits.model_copy(update=overrides), given.operator)
            for setting, digest in _digests(name, given, environ):
                if (owner := self._by_digest.setdefault(digest, tenant)) is not tenant:
                    raise ConfigError(f"{setting}: tenant `{owner.name}` has the same key")

    @property
    def keyed(self) -> bool:
        return bool(self._by_digest)

    def authenticate(self, headers: Mapping[str, str]) -> Tenant:
        """`headers` are in lower case. Anthropic's clients may send both headers, so either may match."""
        if not self.keyed:
            return self._anonymous
        scheme, _, token = headers.get("authorization", "").strip().partition(" ")
        keys = [key for key in (token if scheme.lower() == "bearer" else "", headers.get("x-api-key")) if key]
        # Every hash is compared, so the time taken says nothing about any key.
        matches = [
            tenant
            for offered in map(key_digest, keys)
            for digest, tenant in self._by_digest.items()
            if hmac.compare_digest(offered, digest)
        ]
        if matches:
            return matches[0]
        fault = "The API key is not known." if keys else "An API key is needed."
        raise Refusal(Reason.UNAUTHENTICATED, f"{fault} Send one as `Authorization: Bearer KEY` or `x-api-key`.")


def _digests(name: str, tenant: TenantPolicy, environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for index, digest in enumerate(tenant.key_sha256):
        yield f"tenants.{name}.key_sha256[{index}]", digest
    for index, variable in enumerate(tenant.keys_env):
        setting = f"tenants.{name}.keys_env[{index}]"
        if not (key := environ.get(variable, "").strip()):
            # Anything that does not look like a variable's name may be the key itself, pasted in.
            shown = variable if re.fullmatch(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+|[A-Z]{1,12}", variable) else "that it names"
            raise ConfigError(f"{setting}: the environment variable {shown} is not set, or is empty")
        yield setting, key_digest(key)
