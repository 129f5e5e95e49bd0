"""Where replicas post their addresses: Ray's key-value store, which Ray's token guards."""

import asyncio

import msgspec
from ray.experimental import internal_kv

from deployments.link.wire import Address

_NAMESPACE = "grammargate"


class Directory:
    """Only finds replicas. Links that are up stay up when the head node, and so this, is gone."""

    def __init__(self, application: str) -> None:
        self._prefix = f"{application}/"

    async def post(self, role: str, replica: str, address: Address) -> None:
        value = msgspec.json.encode(address)
        await asyncio.to_thread(internal_kv._internal_kv_put, self._key(role, replica), value, namespace=_NAMESPACE)

    async def remove(self, role: str, replica: str) -> None:
        await asyncio.to_thread(internal_kv._internal_kv_del, self._key(role, replica), namespace=_NAMESPACE)

    async def replicas(self, role: str) -> list[str]:
        prefix = self._key(role, "")
        keys = await asyncio.to_thread(internal_kv._internal_kv_list, prefix, namespace=_NAMESPACE)
        return [key.decode().removeprefix(prefix) for key in keys]

    async def address(self, role: str, replica: str) -> Address | None:
        value = await asyncio.to_thread(internal_kv._internal_kv_get, self._key(role, replica), namespace=_NAMESPACE)
        return msgspec.json.decode(value, type=Address) if value else None

    def _key(self, role: str, replica: str) -> str:
        return f"{self._prefix}{role}/{replica}"
