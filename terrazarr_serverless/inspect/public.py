"""Reading a store that anyone may read and nobody may list."""

from __future__ import annotations

import logging
import re

from zarr.abc.store import ByteRequest
from zarr.core.buffer import Buffer, BufferPrototype

from ..errors import Denied
from ..storage.zarr_store import PortableStore, ZarrStore


def array_of(key: str) -> str | None:
    """The array's path, if the key is that of a zarr v3 chunk or shard."""
    found = re.fullmatch(r"(.+)/c([/.]\d+)*", key)
    return found[1] if found else None


class PublicStore(ZarrStore):
    """S3 refuses a request for an absent object unless the caller may list, and empty shards are
    absent. So a refused shard is empty if its array is readable and a made-up key is refused too.
    """

    _has_warned = False

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        try:
            return await super().get(key, prototype, byte_range)
        except Denied:
            array = array_of(key)
            if not (array and await self._hides_absence(array)):
                raise
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger(__name__).warning(
                f"{self.storage.url} refuses absent objects as it does forbidden ones, so the "
                "shards that it refuses are read as empty."
            )
        return None

    async def _hides_absence(self, array: str) -> bool:
        if not await self.exists(f"{array}/zarr.json"):
            return False
        try:
            await self.exists(f"{array}/c/absent")
        except Denied:
            return True
        return False


class PortablePublicStore(PublicStore, PortableStore):
    """For a tree that dask may send to other processes."""
