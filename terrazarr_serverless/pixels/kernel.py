"""Compiled loops for the commonest dtypes, which give the bits that NumPy's code gives.

Each function answers None where it has no loop for its arrays, or where the package was installed
with no compiler. Its caller then does the same in NumPy. The loops trust their arguments, so
nothing else may call them.
"""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

try:
    LOOPS: dict[str, Any] = vars(importlib.import_module("._kernel", __package__))
except ImportError:
    LOOPS = {}

_WIDEST = 4096
"""A loop keeps rows on the stack, and sums a row of integers in 32 bits."""
_MOST_PIXELS = 2**21
"""A double holds the sum of so many squares of 16 bits."""


class Deviations(NamedTuple):
    """Of valid pixels from one of them. The sums are exact for integers of up to 16 bits."""

    least: Any
    greatest: Any
    total: Any
    squares: Any


@functools.cache
def _name(job: str, *dtypes: np.dtype) -> str:
    return "_".join([job, *(dtype.str[1:] if dtype.isnative else "swapped" for dtype in dtypes)])


def _loop(job: str, values: np.ndarray, *results: np.dtype) -> Callable[..., Any] | None:
    flags = values.flags
    fits = 1 < values.shape[1] <= _WIDEST and values.size <= _MOST_PIXELS
    is_plain = fits and flags.c_contiguous and flags.aligned
    return LOOPS.get(_name(job, values.dtype, *results)) if is_plain else None


def _are_bytes(like: np.ndarray, *arrays: np.ndarray | None) -> bool:
    return all(
        each is None
        or (each.itemsize == 1 and each.shape == like.shape and each.flags.c_contiguous)
        for each in arrays
    )


@functools.cache
def _limits(dtype: np.dtype, valid_range: tuple[Any, Any] | None) -> tuple[float, float]:
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    low, high = valid_range or (-math.inf, math.inf)
    return max(low, float(limits.min)), min(high, float(limits.max))


def validity(
    values: np.ndarray, nodata: Sequence[Any], valid_range: tuple[Any, Any] | None
) -> tuple[np.ndarray, int, bool] | None:
    """Which pixels are finite, in the range and not nodata; how many; and whether any is NaN."""
    if len(nodata) > 2 or not (loop := _loop("validity", values)):
        return None
    valid, nodata = np.empty(values.shape, bool), nodata or [math.nan]
    limits = _limits(values.dtype, valid_range)
    count, has_nan, _, _ = loop(values, valid, None, None, *limits, nodata[0], nodata[-1])
    return valid, int(count), bool(has_nan)


def deviations(values: np.ndarray, valid: np.ndarray | None, pivot: Any) -> Deviations | None:
    if not (loop := _loop("deviations", values)) or not _are_bytes(values, valid):
        return None
    if values.dtype.kind != "f":
        return Deviations(*map(int, loop(values, valid, None, None, pivot)))
    columns = np.empty((2, values.shape[1]))
    found = loop(values, valid, columns[0], columns[1], pivot)
    return found and Deviations(*found[:2], *np.add.reduce(columns, axis=1).tolist())


def block_sums(
    values: np.ndarray, counts: np.ndarray | None, dtype: np.dtype, factor: float
) -> tuple[np.ndarray, np.ndarray | None] | None:
    """Sums over 2×2 blocks, times `factor`, of the values that have a count; and of the counts.

    A sum of counts must fit a byte.
    """
    height, width = values.shape
    if (height | width) & 1 or not _are_bytes(values, counts):
        return None
    if not (loop := _loop("block_sums", values, dtype)):
        return None
    sums = np.empty((height // 2, width // 2), dtype)
    counted = None if counts is None else np.empty(sums.shape, np.uint8)
    return loop(values, counts, sums, counted, factor) and (sums, counted)


def means(
    sums: np.ndarray, counts: np.ndarray | int, factor: float, keep: np.ndarray | None, blank: Any
) -> np.ndarray | None:
    """Sums over `factor` times their counts, rounded to the dtype of `blank`, which is not kept.

    A single count must be a power of two.
    """
    each, count = (None, counts) if isinstance(counts, int) else (counts, 1)
    if not (loop := _loop("means", sums, blank.dtype)) or not _are_bytes(sums, each, keep):
        return None
    pixels = np.empty(sums.shape, blank.dtype)
    return loop(sums, each, keep, pixels, count, factor, blank) and pixels


def parted_bands(values: np.ndarray) -> np.ndarray | None:
    """A contiguous copy of bands, rows and columns whose bands lie side by side in memory."""
    *channels, height, width = values.shape
    bands, size = math.prod(channels), values.itemsize
    if not channels or (channels[-1], *values.strides[-3::2]) != (bands, size, bands * size):
        return None
    loop = LOOPS.get(f"part_{bands}_u{size}")
    if not loop or not values.flags.aligned:
        return None
    rows = values.reshape(bands, height, width).transpose(1, 2, 0).reshape(height, -1)
    planes = np.empty(values.shape, values.dtype)
    loop(rows, planes, None, None)
    return planes
