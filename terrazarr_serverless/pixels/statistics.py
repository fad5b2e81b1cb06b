"""Statistics of native pixels, gathered a tile at a time and merged in any grouping."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..model.grid import ceil_div
from .tile import Tile, select

PERCENTILES = (1, 2, 5, 25, 50, 75, 95, 98, 99)
SAMPLE_POSITIONS = 2**23
_ONES = np.ones(256, np.float32)


class Moments(NamedTuple):
    n: int = 0
    min: float = 0
    max: float = 0
    mean: float = 0.0
    std: float = 0.0

    def merge(self, other: Moments) -> Moments:
        if not (self.n and other.n):
            return self if self.n else other
        n = self.n + other.n
        mine, theirs = self.n / n, other.n / n
        # Halves and hypot keep every step finite, up to the greatest doubles.
        half_gap = other.mean / 2 - self.mean / 2
        std = math.hypot(
            self.std * math.sqrt(mine),
            other.std * math.sqrt(theirs),
            half_gap * (2 * math.sqrt(mine * theirs)),
        )
        mean = self.mean + half_gap * theirs + half_gap * theirs
        return Moments(n, min(self.min, other.min), max(self.max, other.max), mean, std)


def sample_step(channels: int, height: int, width: int) -> int:
    """The least s for which every s-th row and column leave at most `SAMPLE_POSITIONS`."""

    def fits(step: int) -> bool:
        return channels * ceil_div(height, step) * ceil_div(width, step) <= SAMPLE_POSITIONS

    return 1 + bisect_left(range(1, max(height, width)), True, key=fits)


def sample_dtype(dtype: str | np.dtype) -> np.dtype:
    """The type in which statistics see pixels: complex ones by their magnitude."""
    kind = np.dtype(dtype).kind
    return np.dtype({"c": np.float64, "b": np.uint8}.get(kind, dtype))


class Tally:
    """The moments and the regular sample of one channel."""

    def __init__(self) -> None:
        self.moments = Moments()
        self.samples: list[np.ndarray] = []

    def add(self, tile: Tile, top: int, left: int, step: int) -> None:
        """Count a tile whose first pixel is (top, left)."""
        if not tile.count:
            return
        values = tile.values
        if values.dtype.kind == "c":
            values = np.abs(tile.filled(0).astype(np.complex128, copy=False))
        self.moments = self.moments.merge(_moments(values, tile))
        regular = np.s_[-top % step :: step, -left % step :: step]
        sample = values[regular]
        sample = sample.flatten() if tile.valid is None else sample[tile.valid[regular]]
        if sample.size:
            self.samples.append(sample)

    def merge(self, moments: Moments, sample: Iterable[np.ndarray]) -> None:
        self.moments = self.moments.merge(moments)
        self.samples += (piece for piece in sample if piece.size)

    def sample(self, dtype: str | np.dtype) -> list[np.ndarray]:
        """The sample of pixels of `dtype`, in one piece or more."""
        return self.samples or [np.empty(0, sample_dtype(dtype))]


def _moments(values: np.ndarray, tile: Tile) -> Moments:
    """Deviations are taken from one valid pixel, which also stands in for the invalid ones."""
    valid, count = tile.valid, tile.count
    bounds = tile.bounds if valid is None else None
    if valid is not None and 3 * count < values.size:
        values, valid = values.take(np.flatnonzero(valid))[None], None
    pivot = values.flat[0 if valid is None else valid.argmax()]
    values = values if valid is None else select(valid, values, pivot)
    low, high = bounds or (values.min().item(), values.max().item())
    if low == high:
        return Moments(count, low, high, float(low), 0.0)
    if values.dtype == np.uint8 and values.size % len(_ONES) == 0:
        return Moments(count, low, high, *_of_bytes(values, int(pivot), count))
    origin, scale = float(pivot), 1.0
    if values.dtype.kind in "iu" and values.itemsize == 8 and high - low < 2**63:
        deviations = (values - pivot).view(np.int64).astype(np.float64)
    elif 1e-140 < (largest := max(-low, high)) < 1e140:
        deviations = values.astype(np.float64)
        deviations -= origin
    else:
        scale = math.ldexp(1.0, math.frexp(largest)[1] - 1)
        deviations = values / scale - origin / scale
    shift = float(np.einsum("ij->", deviations)) / count
    # A long dot product would start BLAS threads.
    if deviations.shape[1] <= 4096:
        square = float(np.vecdot(deviations, deviations).sum()) / count
    else:
        square = float(np.einsum("ij,ij->", deviations, deviations)) / count
    std = math.sqrt(max(square - shift * shift, 0.0))
    return Moments(count, low, high, (origin / scale + shift) * scale, std * scale)


def _of_bytes(values: np.ndarray, pivot: int, count: int) -> tuple[float, float]:
    """Mean and deviation from exact sums: single precision holds 256 squares of bytes."""
    rows, stand_ins = values.reshape(-1, len(_ONES)).astype(np.float32), values.size - count
    total = int(np.vecdot(rows, _ONES).sum(dtype=np.float64)) - stand_ins * pivot
    squares = int(np.vecdot(rows, rows).sum(dtype=np.float64)) - stand_ins * pivot**2
    return total / count, math.sqrt(count * squares - total**2) / count


def percentiles(sample: np.ndarray) -> list[float]:
    """`PERCENTILES` by NumPy's linear rule, NaN for no sample. Sorts `sample` in place."""
    if not sample.size:
        return [math.nan] * len(PERCENTILES)
    sample.sort(kind="stable" if sample.dtype.kind in "iu" and sample.itemsize <= 2 else None)
    result = []
    for percentile in PERCENTILES:
        index, hundredths = divmod((sample.size - 1) * percentile, 100)
        low, high = float(sample[index]), float(sample[min(index + 1, sample.size - 1)])
        half = (high / 2 - low / 2) * (hundredths / 100)
        result.append(low + half + half)
    return result
