"""A tile of native pixels, and which of them are valid."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import kernel

_STRIDE = 127
_FEW_CLASSES = 24


class Tile:
    """`values` must be contiguous. `valid` is None when every pixel is.

    `alpha` is given for a colour that some pixel shows only in part.
    """

    def __init__(
        self,
        values: np.ndarray,
        nodata: Sequence[Any],
        mask: np.ndarray | None,
        valid_range: tuple[Any, Any] | None = None,
        alpha: np.ndarray | None = None,
    ) -> None:
        self.values = values.view(np.uint8) if values.dtype == bool else values
        self.mask, self.alpha = mask, alpha
        self.bounds: tuple[Any, Any] | None = None
        """The least and greatest value, if they were seen to leave no pixel invalid."""
        valid, count, self.has_nan = kernel.validity(
            self.values, nodata, valid_range
        ) or self._validity(nodata, valid_range)
        if mask is not None:
            valid = mask if valid is None else np.logical_and(valid, mask, out=valid)
            count = int(np.count_nonzero(valid))
        self.count: int = count
        self.valid = None if count == values.size else valid

    def _validity(
        self, nodata: Sequence[Any], valid_range: tuple[Any, Any] | None
    ) -> tuple[np.ndarray | None, int, bool]:
        values = self.values
        low = None if values.dtype.kind == "c" else values.min().item()
        if bounds := _clean_bounds(values, low, nodata, valid_range):
            self.bounds = bounds
            return None, values.size, False
        tests = [values != value for value in nodata]
        if values.dtype.kind in "fc":
            tests.append(np.isfinite(values))
        if valid_range:
            tests += [] if valid_range[0] == -math.inf else [values >= valid_range[0]]
            tests += [] if valid_range[1] == math.inf else [values <= valid_range[1]]
        valid = tests[0]
        for test in tests[1:]:
            valid &= test
        return valid, int(np.count_nonzero(valid)), low != low

    def filled(self, value: Any) -> np.ndarray:
        """The pixels, with `value` in place of the invalid ones."""
        return self.values if self.valid is None else select(self.valid, self.values, value)

    def flags(self) -> np.ndarray:
        """1 where valid, else 0."""
        if self.valid is None:
            return uniform(1, self.values.shape)
        return self.valid.view(np.uint8)

    @functools.cached_property
    def classes(self) -> dict[Any, int]:
        """How many valid pixels hold each value."""
        if is_all(self.values, first := self.values.flat[0]):
            return {first.item() + 0: self.count} if self.count else {}
        valid = None if self.valid is None else self.valid.reshape(-1)
        return _count_classes(self.values.reshape(-1), valid)


def hits(values: np.ndarray, value: Any, valid: np.ndarray | None) -> np.ndarray:
    """1 where a valid pixel holds `value`, else 0."""
    found = values == value
    if valid is not None:
        found &= valid
    return found.view(np.uint8)


def _count_classes(values: np.ndarray, valid: np.ndarray | None) -> dict[Any, int]:
    """A comparison is many times quicker than a sort, so a sample's classes are counted by one."""
    found: dict[Any, int] = {}
    sample = values[::_STRIDE] if valid is None else values[::_STRIDE][valid[::_STRIDE]]
    if len(common := _histogram(sample)) <= _FEW_CLASSES:
        rest = np.ones(values.shape, bool) if valid is None else valid.copy()
        for value in common:
            own = hits(values, value, valid)
            rest ^= own.view(bool)
            found[value] = int(np.count_nonzero(own))
        valid = rest
    return found | _histogram(values if valid is None else values[valid])


def _histogram(values: np.ndarray) -> dict[Any, int]:
    if values.dtype == np.uint8:
        counts = np.bincount(values)
        classes, counts = np.flatnonzero(counts), counts[counts > 0]
    else:
        classes, counts = np.unique(values, return_counts=True)
    # Adding zero makes one class of the two zeros of floats.
    return dict(zip((classes + 0).tolist(), counts.tolist(), strict=True))


def _clean_bounds(
    values: np.ndarray, low: Any, nodata: Sequence[Any], valid_range: tuple[Any, Any] | None
) -> tuple[Any, Any] | None:
    if low is None or not math.isfinite(low) or low in nodata:
        return None
    high = values.max().item()
    if valid_range and (low < valid_range[0] or high > valid_range[1]):
        return None
    is_clean = math.isfinite(high) and not any(low <= value <= high for value in nodata)
    return (low, high) if is_clean else None


@functools.lru_cache(maxsize=256)
def uniform(count: int, shape: tuple[int, ...]) -> np.ndarray:
    """The counts of a tile whose every native pixel is valid. It takes no memory."""
    return np.broadcast_to(np.array(count, np.min_scalar_type(count)), shape)


def is_uniform(counts: np.ndarray) -> bool:
    return counts.strides == (0, 0)


def select(keep: np.ndarray, values: np.ndarray, other: Any) -> np.ndarray:
    """`np.where` without its branch, which is slow on scattered masks."""
    other = np.array(other, values.dtype)
    if values.itemsize > 8:
        return np.where(keep, values, other)
    word = f"u{values.itemsize}"
    bits, other_bits = values.view(word), other.view(word)
    result = keep.view(np.uint8).astype(word)
    if other_bits:
        result *= bits ^ other_bits
        result ^= other_bits
    else:
        result *= bits
    return result.view(values.dtype)


def is_all(values: np.ndarray, fill: Any) -> bool:
    """Whether every pixel has the bits of `fill`. Any NaN counts as a fill of NaN."""
    corner = values.item(0)
    if isinstance(corner, complex):
        return is_all(values.real, fill.real) and is_all(values.imag, fill.imag)
    if corner != corner:
        return bool(fill != fill and np.isnan(values[-1]).all() and np.isnan(values).all())
    if corner != fill.item():
        return False
    # One row settles it for most of the chunks that have any data.
    if values[-1].tobytes() != fill.tobytes() * values.shape[1]:
        return False
    word = f"u{values.itemsize}"
    return bool((values.view(word) == fill.view(word)).all())
