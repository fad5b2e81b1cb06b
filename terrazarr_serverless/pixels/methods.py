"""The resampling methods."""

from __future__ import annotations

import functools
from typing import Any, ClassVar

import numpy as np

from . import quads
from .classes import Majority
from .method import Areas, Method, State
from .rounding import divide_half_even, shift_half_even
from .tile import Tile, is_uniform, select


class Mean(Method):
    """Sums are exact integers while 62 bits hold them, and double precision otherwise."""

    computes = True

    @functools.cached_property
    def _quartered(self) -> bool:
        """A sum of doubles could overflow, so it is kept divided by 4^level, which is exact."""
        return self.native in (np.float64, np.complex128)

    @functools.cached_property
    def _sum_types(self) -> list[np.dtype]:
        """By level."""
        types, kind = [np.result_type(self.native, np.float64)] * 64, self.native.kind
        for level in range(64 if kind in "iu" else 0):
            if (bits := 8 * self.native.itemsize + 2 * level) <= 62:
                types[level] = np.dtype(f"{kind}{2 if bits <= 16 else 4 if bits <= 32 else 8}")
        return types

    def reduce(self, state: State, level: int) -> State:
        sums, counts = state
        try:
            total = quads.combine(np.add, sums, 0, self._sum_types[level])
            if self._quartered:
                total *= 0.25
        except FloatingPointError:
            with np.errstate(over="ignore"):
                total = quads.combine(np.add, sums, 0) * 0.25
            total = np.where(np.isfinite(total), total, quads.combine(np.add, sums * 0.25, 0))
        return total, quads.add_counts(counts, level)

    def exact(self, state: State, level: int) -> np.ndarray:
        sums, counts = state
        if is_uniform(counts) and sums.dtype == np.float64:
            return sums if self._quartered else sums * 0.25**level
        # Single precision tells every 16-bit sum over its count from the nearest half.
        divisor: Any = np.maximum(counts, 1).astype(
            np.float32 if sums.itemsize == 2 else np.float64
        )
        if self._quartered:
            divisor *= 0.25**level
        if sums.dtype.kind == "c":
            return (sums.real / divisor) + 1j * (sums.imag / divisor)
        return sums / divisor

    def rounded(self, state: State, level: int) -> np.ndarray:
        sums, counts = state
        if self.stored.kind not in "iu" or sums.dtype.kind == "f":
            return super().rounded(state, level)
        if is_uniform(counts):
            return shift_half_even(sums, 2 * level).astype(self.stored)
        if sums.itemsize == 8:
            return divide_half_even(sums, counts).astype(self.stored)
        return np.rint(self.exact(state, level)).astype(self.stored)


class Sum(Method):
    blanks = False
    computes = True

    @staticmethod
    def dtype_for(native: np.dtype) -> np.dtype:
        wide = {"b": "uint64", "u": "uint64", "i": "int64", "f": "float64", "c": "complex128"}
        return np.dtype(wide[native.kind])

    def reduce(self, state: State, level: int) -> State:
        sums, counts = state
        wide = self.dtype_for(self.native)
        total = quads.combine(np.add, sums, 0, wide)
        if wide.kind in "iu" and 8 * self.native.itemsize + 2 * level > 63:
            # NumPy's integers wrap in silence; a wrapped sum is 2^64 from the true one.
            rough = quads.combine(np.add, sums, 0, np.float64)
            if (np.abs(rough - total) > 2.0**63).any():
                raise FloatingPointError
        return total, quads.add_counts(counts, level)


class _Extreme(Method):
    needs_order = ranks = True
    seeks_greatest: ClassVar[bool]
    """Of the decoded values."""

    @property
    def _is_maximum(self) -> bool:
        return self.seeks_greatest != self.rule.descending

    @property
    def identity(self) -> Any:
        if self.native.kind == "f":
            return -np.inf if self._is_maximum else np.inf
        return np.iinfo(self.native).min if self._is_maximum else np.iinfo(self.native).max

    def reduce(self, state: State, level: int) -> State:
        values, counts = state
        operation = np.maximum if self._is_maximum else np.minimum
        return quads.combine(operation, values, self.identity), quads.add_counts(counts, level)


class Min(_Extreme):
    seeks_greatest = False


class Max(_Extreme):
    seeks_greatest = True


class Median(Method):
    """Invalid pixels are +inf, so that they sort last."""

    needs_order = True
    computes = True

    @property
    def identity(self) -> Any:
        return np.inf

    def start(self, tile: Tile) -> State:
        # The network only moves values, so it may run in any type that holds them exactly.
        values = tile.values.astype(np.result_type(self.native, np.float32), copy=False)
        return values if tile.valid is None else select(tile.valid, values, np.inf), tile.flags()

    def reduce(self, state: State, level: int) -> State:
        values, counts = state
        a, b, c, d = quads.corners(values, np.inf)
        low_ab, high_ab = np.minimum(a, b), np.maximum(a, b)
        low_cd, high_cd = np.minimum(c, d), np.maximum(c, d)
        inner = np.maximum(low_ab, low_cd), np.minimum(high_ab, high_cd)
        least, second = np.minimum(low_ab, low_cd), np.minimum(*inner)
        third, fourth = np.maximum(*inner), np.maximum(high_ab, high_cd)
        low = np.where(third < np.inf, second, least).astype(np.float64)
        high = np.where(fourth < np.inf, third, np.where(second < np.inf, second, least))
        middle = np.where(low == high, low, low / 2 + high.astype(np.float64) / 2)
        return middle, quads.add_counts(counts, level)


class Mode(Method):
    needs_order = True

    def reduce(self, state: State, level: int) -> State:
        values, counts = state
        candidates, valid = quads.corners(values, 0), quads.corners(counts > 0, False)
        # Only later pixels vote for a candidate, so a value's first pixel has all its votes.
        best, most = candidates[3], valid[3].view(np.uint8)
        for index in (2, 1, 0):
            votes = np.ones(best.shape, np.uint8)
            for later in range(index + 1, 4):
                votes += (candidates[index] == candidates[later]) & valid[later]
            votes *= valid[index]
            best, most = np.where(votes >= most, candidates[index], best), np.maximum(votes, most)
        return best, quads.add_counts(counts, level)


class First(Method):
    blanks = False

    def reduce(self, state: State, level: int) -> State:
        values, counts = state
        candidates, valid = quads.corners(values, 0), quads.corners(counts > 0, False)
        first = candidates[3]
        for index in (2, 1, 0):
            first = np.where(valid[index], candidates[index], first)
        return first, quads.add_counts(counts, level)


class Decimate(Method):
    """A native pixel as it is, valid or not. Counts are 1 or 0, and say which."""

    blanks = False

    @property
    def identity(self) -> Any:
        return (self.rule.overview if self.rule.keeps_form else self.rule.native).blank

    def start(self, tile: Tile) -> State:
        shown = tile.values if tile.mask is None else select(tile.mask, tile.values, self.identity)
        native = self.rule.native
        if tile.valid is not None and (native.valid_range or native.unwritten):
            # Few readers know these rules, so what only they leave out becomes nodata.
            declared = Tile(shown, native.finite_nodata, None).valid
            kept = tile.valid if declared is None else tile.valid | ~declared
            shown = select(kept, shown, self.identity)
        return shown, tile.flags()

    def empty(self, like: State, shape: tuple[int, int], zeros: Areas | None) -> State:
        return super().empty(like, shape, None if zeros is None else 1)

    def reduce(self, state: State, level: int) -> State:
        return tuple(part[::2, ::2] for part in state)

    def pixels(self, state: State, level: int, keep: np.ndarray | None) -> np.ndarray:
        if self.rule.keeps_form:
            return state[0].astype(self.stored, copy=False)
        values = state[0] if keep is None else select(keep, state[0], 0)
        return super().pixels((values, state[1]), level, keep)


class Nearest(Decimate):
    """A footprint's centre is the top-left pixel of its bottom-right quarter.

    So the state carries the decimated pixels too, after the centres.
    """

    def reduce(self, state: State, level: int) -> State:
        top_left = state[-2:]
        centres = tuple(quads.even(part)[1::2, 1::2] for part in top_left)
        return centres + super().reduce(top_left, level)


METHODS: dict[str, type[Method]] = {
    method.__name__.lower(): method
    for method in (Mean, Min, Max, Sum, Median, Mode, Majority, Decimate, Nearest, First)
}
