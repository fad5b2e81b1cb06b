"""A stored object as a seekable file, for libraries that want one."""

from __future__ import annotations

import io
from typing import Any

from .base import Storage


class RangeFile(io.RawIOBase):
    """Each read is one metered request: wrap it in `io.BufferedReader` to gather small ones."""

    def __init__(self, storage: Storage, key: str, size: int, stamp: str | None = None) -> None:
        self._storage, self._key, self.size = storage, key, size
        self._stamp, self._position = stamp, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        stop = min(self._position + len(view), self.size)
        data = self._storage.read(self._key, self._position, stop, self._stamp)
        view[: len(data)] = data
        self._position += len(data)
        return len(data)
