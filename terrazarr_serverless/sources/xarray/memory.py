"""An array in memory, staged as zarr chunks so that workers need no xarray."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Iterator
from typing import Any

import numcodecs
import numpy as np
import xarray as xr

from ...model.grid import Box, Channels
from ...model.source import Stored
from ...options import Options
from ...storage import Storage
from ..cf import axes
from ..cf.model import Backing
from ..zarr.chunk_format import ChunkFormat
from ..zarr.presence import all_present
from ..zarr.reader import layout_of

_SIDE = 1024
_LEAST_BYTES = 2**16
_MOST_CHANNELS = 32
_CODEC = {"id": "blosc", "cname": "lz4", "clevel": 1}


def block_of(variable: xr.Variable, order: axes.Order, options: Options) -> tuple[int, ...]:
    """In the variable's order: squares that no window cuts, of several channels if tiny."""
    side = options.shard_size
    while side > max(_SIDE, options.chunk_size):
        side //= 2
    *channels, height, width = axes.ours(variable.shape, order)
    block = [*(1 for _ in channels), min(side, height), min(side, width)]
    if axes.ROW in order:
        block[-1] = min(_SIDE**2 // 4, width)
    if channels:
        room = _LEAST_BYTES // (math.prod(block) * variable.dtype.itemsize)
        block[-3] = max(min(room, channels[-1], _MOST_CHANNELS), 1)
    return axes.as_stored(block, order)


class InMemory:
    """Its own inventory, stamped with a hash of the content."""

    def __init__(
        self, name: str, key: str, variable: xr.Variable, order: axes.Order, options: Options
    ) -> None:
        self._values = values = axes.arranged(variable.to_numpy(), order)
        block = axes.ours(block_of(variable, order, options), order)
        fill = "00" * values.itemsize
        self._encoding = ChunkFormat(
            values.shape, values.dtype.str, fill, block, block, f"{key}/", ".", (_CODEC,)
        )
        self.backing = Backing(layout_of(None, self._encoding, tuple(range(values.ndim))), self)

    @functools.cached_property
    def _stamp(self) -> str:
        digest = hashlib.sha256()
        flags: Any = ["external_loop", "buffered"]
        for piece in np.nditer(self._values, flags, order="C", buffersize=2**18):
            digest.update(np.ascontiguousarray(piece).view("u1").data)
        return digest.hexdigest()

    def scan(self) -> Iterator[Stored]:
        yield Stored(Box(0, 0, *self._values.shape[-2:]), None, self._stamp, self._values.nbytes)

    def read_plan(self, channels: Channels, box: Box) -> Any:
        spans = axes.region(channels, box, range(self._values.ndim))
        return all_present(self._encoding.objects, spans)

    def stage(self, storage: Storage, folder: str) -> None:
        encoding, codec = self._encoding, numcodecs.get_codec(_CODEC)

        def write(position: tuple[int, ...]) -> None:
            part = self._values[axes.slices(encoding.objects.ranges(position))]
            chunk = np.zeros(encoding.chunk_shape, encoding.dtype)
            chunk[axes.slices(axes.whole(part.shape))] = part
            storage.write(f"{folder}/{encoding.key(position)}", codec.encode(chunk))

        storage.each(write, encoding.objects.touching(axes.whole(encoding.shape)))
