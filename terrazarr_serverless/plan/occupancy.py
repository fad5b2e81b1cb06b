"""Folds the listing of a source into its windows, as it streams."""

from __future__ import annotations

import functools
import hashlib
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ledger.manifest import Layer, Windows
from ..model.grid import Axis, Box, Channels, ceil_div
from ..model.source import Raster, Stored
from .task_grid import TaskGrid, batch_grid, slab_grid, window_grid


@dataclass(frozen=True)
class Occupancy:
    occupied: np.ndarray
    """For each window of map 0, whether it needs a task."""
    first_occupied: np.ndarray
    """The same for the cells of the map that reads the source: slabs, batches or those windows."""
    digests: np.ndarray
    """For each such cell, the sum of its objects' hashes, which no order of listing changes."""
    stored_bytes: int
    stored_objects: int
    stored_pixels: int
    """Over all channels, and within the output."""


class _Placer:
    """Finds the cells under an object. Objects share their rows and columns, so it caches."""

    def __init__(self, axes: tuple[Axis, Axis], cells: TaskGrid) -> None:
        self.cells = cells
        self.occupied = np.zeros(cells.shape, bool)
        self.digests = np.zeros(cells.shape, np.uint64)

        # NumPy takes ten times as long as a memoryview to change one cell.
        self._flags: Any = self.occupied.data
        self._sums: Any = self.digests.data

        @functools.lru_cache(maxsize=2**16)
        def spans(axis: int, start: int, stop: int) -> list[tuple[int | slice, int]]:
            placed = axes[axis].place(start, stop)
            find = (cells.rows_of, cells.cols_of)[axis]
            found = [(find(span.start, span.stop), len(span)) for span in placed]
            return [(at[0] if len(at) == 1 else slice(at.start, at.stop), n) for at, n in found]

        @functools.lru_cache(maxsize=2**12)
        def groups(channels: Channels | None) -> tuple[int | slice | list[int], int]:
            if channels is None:
                return slice(None) if cells.shape[0] > 1 else 0, math.prod(cells.channels.extent)
            found = cells.groups_of(channels)
            return found[0] if len(found) == 1 else found, math.prod(map(len, channels))

        self._spans, self._groups = spans, groups

    def add(self, box: Box, channels: Channels | None, digest: int) -> tuple[int, int]:
        """Marks an object's cells. Gives its pixels in the output, a channel, and its channels."""
        top, left, bottom, right = box
        (groups, count), area = self._groups(channels), 0
        for rows, height in self._spans(0, top, bottom):
            for cols, width in self._spans(1, left, right):
                under = groups, rows, cols
                if type(groups) is type(rows) is type(cols) is int:
                    self._flags[under] = True
                    self._sums[under] = (self._sums[under] + digest) & (2**64 - 1)
                else:
                    self.occupied[under] = True
                    self.digests[under] += np.uint64(digest)
                area += height * width
        return area, count


def occupancy(layer: Layer, windows: Windows, raster: Raster) -> Occupancy:
    axes = layer.rows, layer.cols
    placers = [_Placer(axes, window_grid(layer, windows))]
    if windows.slab:
        placers.append(_Placer(axes, slab_grid(layer, windows.slab)))
    totals = _fold(raster.inventory.scan(), placers)
    if cloud := layer.cloud:
        batches = _Placer((Axis(1, 1), Axis(cloud.count, cloud.count)), batch_grid(cloud))
        x, y, own = (column.inventory.scan() for column in raster.columns)
        positions = (stored._replace(channels=None) for stored in itertools.chain(x, y))
        placers.append(batches)
        totals = *_fold(itertools.chain(positions, own), [batches])[:2], totals[2]
    occupied, first = placers[0].occupied, placers[-1]
    if not layer.skips_absent:
        occupied[...] = True
    return Occupancy(occupied, first.occupied, first.digests, *totals)


def _fold(listing: Iterable[Stored], placers: list[_Placer]) -> tuple[int, int, int]:
    """Marks each placer's cells. Gives bytes, objects and pixels, as the last one has them."""
    size = objects = pixels = 0
    for box, channels, stamp, stored_size, *_ in listing:
        digest = int.from_bytes(hashlib.blake2b(stamp.encode(), digest_size=8).digest(), "little")
        for placer in placers:
            area, count = placer.add(box, channels, digest)
        if area:
            objects += 1
            size += ceil_div(stored_size * area, (box.bottom - box.top) * (box.right - box.left))
            pixels += area * count
    return size, objects, pixels
