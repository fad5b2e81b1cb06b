"""Arithmetic on the 2×2 blocks of an array. An odd side gets a last block of one pixel."""

from __future__ import annotations

from typing import Any

import numpy as np

from .tile import is_uniform, uniform


def even(array: np.ndarray, pad: Any = None) -> np.ndarray:
    """The array with even sides, padded with `pad` or else with its own edge."""
    height, width = array.shape
    if not (height | width) & 1:
        return array
    padded = np.empty((height + height % 2, width + width % 2), array.dtype)
    padded[:height, :width] = array
    padded[height:, :width] = array[-1] if pad is None else pad
    padded[:, width:] = padded[:, width - 1 : width] if pad is None else pad
    return padded


def corners(array: np.ndarray, pad: Any) -> list[np.ndarray]:
    """The four pixels of every block, in row order."""
    array = even(array, pad)
    return [np.ascontiguousarray(array[row::2, col::2]) for row in (0, 1) for col in (0, 1)]


def combine(operation: np.ufunc, array: np.ndarray, identity: Any, dtype: Any = None) -> np.ndarray:
    """Each block reduced, always in the same order: down, and then across."""
    array = even(array, identity)
    if operation is np.add and array.dtype == np.uint8 and array.flags.c_contiguous:
        return _add_bytes(array).astype(dtype or np.uint8, copy=False)
    rows = operation(array[0::2], array[1::2], dtype=dtype)
    flat = rows.reshape(-1)
    return operation(flat[0::2], flat[1::2]).reshape(rows.shape[0], -1)


def _add_bytes(array: np.ndarray) -> np.ndarray:
    """Neighbours are the halves of one word, and NumPy has vector loops only for whole words."""
    words = array.view(np.uint16)
    pairs = words & 0xFF
    pairs += words >> 8
    return pairs[0::2] + pairs[1::2]


def _add_small(array: np.ndarray) -> np.ndarray:
    """For sums that fit a byte. A product with 0x0101 has the sum of a word's halves on top."""
    words = (array[0::2] + array[1::2]).view(np.uint16)
    words *= 0x0101
    words >>= 8
    return words.astype(np.uint8)


def add_counts(counts: np.ndarray, level: int) -> np.ndarray:
    """Counts of native pixels at `level`, from those below, in the narrowest type."""
    height, width = counts.shape
    if is_uniform(counts) and not (height | width) & 1:
        return uniform(4**level, (height // 2, width // 2))
    if level <= 3 and counts.dtype == np.uint8:
        return _add_small(np.ascontiguousarray(even(counts, 0)))
    return combine(np.add, counts, 0, np.min_scalar_type(4**level))
