"""The points that a pyramid keeps, bucketed: one object for each batch of a variable.

An object holds, little-endian: its numbers of buckets and of points (uint64); the buckets'
numbers in row order and where each one's points start, then their end (uint64); and for the
points, by bucket and within one in input order, the columns `cell` (row × side + column in the
bucket, uint32), `x`, `y` (float64), and one for each channel in the variable's own dtype.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from ..errors import Corrupt
from ..ledger.ledger import read_manifest
from ..model.keys import HOME
from ..storage import Storage
from .cloud import Cloud

POINTS = f"{HOME}/points"
CELL, X, Y, FIRST_CHANNEL = range(4)


def batch_key(variable: str, number: int) -> str:
    return f"{POINTS}/{variable}/{number:09d}"


def encode_batch(
    cloud: Cloud, x: np.ndarray, y: np.ndarray, placed: np.ndarray, values: np.ndarray
) -> Iterator[bytes]:
    """The pieces of an object, from a batch's positions and its (channels…, points) values."""
    rows, cols = cloud.cells(x[placed], y[placed])
    side, buckets = cloud.bucket, cloud.buckets
    numbers = rows // side * buckets.counts[1] + cols // side
    # NumPy sorts 16-bit keys by radix.
    order = np.argsort(numbers.astype(np.min_scalar_type(len(buckets))), kind="stable")
    numbers = numbers[order]
    starts = np.flatnonzero(np.diff(numbers, prepend=-1))
    head = [[len(starts), len(order)], numbers[starts], starts, [len(order)]]
    yield np.concatenate(head).astype("<u8").tobytes()
    yield (rows % side * side + cols % side)[order].astype("<u4").tobytes()
    order = np.flatnonzero(placed)[order]
    for column in (x, y, *(values[channel] for channel in np.ndindex(values.shape[:-1]))):
        yield column[order].astype(column.dtype.newbyteorder("<"), copy=False).tobytes()


class Batch:
    """Reads parts of an object. Only the index of `wanted` buckets is kept."""

    def __init__(
        self, storage: Storage, key: str, cloud: Cloud, wanted: np.ndarray | list[int]
    ) -> None:
        self._storage, self._key = storage, key
        self._dtype = np.dtype(cloud.own.dtype).newbyteorder("<")
        buckets, self._points = self._array(0, 2, np.dtype("<u8")).tolist()
        index = self._array(16, 2 * buckets + 1, np.dtype("<u8")).astype(np.int64)
        self._body = 16 + index.nbytes
        numbers, starts = index[:buckets], index[buckets:]
        self.spans = {
            int(numbers[at]): range(starts[at], starts[at + 1])
            for at in np.flatnonzero(np.isin(numbers, wanted))
        }
        """The points of each wanted bucket that has any."""

    def _array(self, offset: int, count: int, dtype: np.dtype) -> np.ndarray:
        data = self._storage.read(self._key, offset, offset + count * dtype.itemsize)
        if len(data) != count * dtype.itemsize:
            raise Corrupt(f"{self._storage.url_of(self._key)} is cut short: use --overwrite.")
        return np.frombuffer(data, dtype)

    def read(self, column: int, span: range) -> np.ndarray:
        types: list[np.dtype] = [np.dtype("<u4"), np.dtype("<f8"), np.dtype("<f8"), self._dtype]
        dtype = types[min(column, FIRST_CHANNEL)]
        before = sum(each.itemsize for each in types[: min(column, FIRST_CHANNEL)])
        before += max(column - FIRST_CHANNEL, 0) * dtype.itemsize
        offset = self._body + before * self._points + span.start * dtype.itemsize
        return self._array(offset, len(span), dtype)


class Point(NamedTuple):
    x: float
    y: float
    values: np.ndarray
    """Over the variable's channels, NaN where not valid."""


def nearest_point(
    storage: Storage, variable: str, x: float, y: float, reach: int = 1
) -> Point | None:
    """The nearest point within `reach` cells of that of (x, y); of equals, the first."""
    manifest = read_manifest(storage)
    layers = [part.layer for part in manifest.parts] if manifest else []
    layer = next((layer for layer in layers if layer.outputs[0].name == variable), None)
    if layer is None or not layer.prepass:
        return None
    cloud = Cloud.of(layer)
    measures = cloud.ruler.measure(np.array([x]), np.array([y]))
    row, col = (math.floor(at[0]) - first for at, first in zip(measures, cloud.origin, strict=True))
    axes = zip((row, col), cloud.size, strict=True)
    near = tuple(range(max(at - reach, 0), min(at + reach + 1, size)) for at, size in axes)
    if not all(near):
        return None
    wanted = [cloud.buckets.number(position) for position in cloud.buckets.touching(near)]

    def search(run: int) -> list[tuple[float, int, int, float, float]]:
        batch = Batch(storage, batch_key(variable, run), cloud, wanted)
        found = []
        for number, span in batch.spans.items():
            top, left = (at * cloud.bucket for at in cloud.buckets.position(number))
            down, across = np.divmod(batch.read(CELL, span).astype(np.int64), cloud.bucket)
            hits = np.flatnonzero(
                (abs(top + down - row) <= reach) & (abs(left + across - col) <= reach)
            )
            if hits.size:
                xs, ys = batch.read(X, span)[hits], batch.read(Y, span)[hits]
                best = int((distances := np.hypot(xs - x, ys - y)).argmin())
                found.append((distances[best], run, span[hits[best]], xs[best], ys[best]))
        return found

    # The batches of the first group of channels come first, and hold every point.
    found = [hit for hits in storage.each(search, range(cloud.batches.counts[-1])) for hit in hits]
    if not found:
        return None
    _, run, index, east, north = min(found)
    return Point(float(east), float(north), _series(storage, variable, cloud, run, index))


def _series(storage: Storage, variable: str, cloud: Cloud, run: int, index: int) -> np.ndarray:
    tiling, own = cloud.batches, cloud.own
    values = np.empty(own.shape[:-2], own.dtype)
    for group in product(*map(range, tiling.counts[:-1])):
        batch = Batch(storage, batch_key(variable, tiling.number((*group, run))), cloud, [])
        channels = list(product(*tiling.ranges((*group, run))[:-1]))
        reads = [(batch, FIRST_CHANNEL + column) for column in range(len(channels))]
        cells = storage.each(lambda read: read[0].read(read[1], range(index, index + 1)), reads)
        for channel, cell in zip(channels, cells, strict=True):
            values[channel] = cell[0]
    return np.where(cloud.valid(values), values, np.nan)
