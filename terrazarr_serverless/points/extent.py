"""One pass over the positions of a cloud: its grid, and which parts of that hold points."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..errors import Refused
from ..model import limits
from ..model.grid import Box, Channels
from ..model.source import Stored
from ..sources.cf.model import Array
from .cloud import Ruler

_PATCH_BITS = 10
"""The pass notes which squares of 2^10 cells hold points."""
_FARTHEST = 2**40
_HALF = 2**31


class Extent:
    """Also the inventory of the cloud's rasters."""

    def __init__(self, name: str, x: Array, y: Array, ruler: Ruler, step: int) -> None:
        assert x.part is not None and y.part is not None
        self._name, self._resolution = name, ruler.resolution
        self.placed = self.unplaced = 0
        self._low, self._high = np.full(2, math.inf), np.full(2, -math.inf)
        self._patches = np.empty(0, np.int64)
        self._runs: list[tuple[range, np.ndarray, np.ndarray]] = []
        for start in range(0, x.shape[0], step):
            span = range(start, min(start + step, x.shape[0]))
            east, north, placed = ruler.positions(x.part((span,)), y.part((span,)))
            self.unplaced += int(np.count_nonzero(~(np.isfinite(east) & np.isfinite(north))))
            if placed.any():
                self._add(span, *ruler.measure(east[placed], north[placed]))
        if not self.placed:
            where = "inside --bbox: widen it" if ruler.bbox else "with a finite x and y: check them"
            raise Refused(f"{name} has no point {where}.")
        top, left = map(math.floor, self._low)
        bottom, right = map(math.ceil, self._high)
        self.origin, self.size = (top, left), (max(bottom - top, 1), max(right - left, 1))
        # Positions on a pole may have been rounded past it.
        down, across = np.maximum(-self._low, self._high) * ruler.resolution * (1 - 1e-6)
        self.reach = float(down), float(across)
        """How far from 0 the points get, along y and along x."""

    def _add(self, span: range, down: np.ndarray, across: np.ndarray) -> None:
        low, high = np.array([down.min(), across.min()]), np.array([down.max(), across.max()])
        self._runs.append((span, low, high))
        self._low, self._high = np.minimum(self._low, low), np.maximum(self._high, high)
        farthest = max(-self._low.min(), self._high.max())
        if farthest >= _FARTHEST or (self._high - self._low).max() > limits.SIDE:
            raise Refused(
                f"At --resolution {self._resolution:g} the points of {self._name} span more than "
                f"{limits.SIDE} cells: give a coarser one, or leave out stray points with --bbox."
            )
        self.placed += len(down)
        rows, cols = (np.floor(at).astype(np.int64) >> _PATCH_BITS for at in (down, across))
        codes = np.sort((rows << 32) + cols + _HALF)
        self._patches = np.union1d(self._patches, codes[np.diff(codes, prepend=codes[0] - 1) > 0])

    def _box(self, low: Any, high: Any) -> Box:
        """The cells from `low` to `high` by the ruler, both included."""
        (top, left), (bottom, right) = (
            np.clip(np.floor(at) - self.origin, 0, np.subtract(self.size, 1)).astype(int).tolist()
            for at in (low, high)
        )
        return Box(top, left, bottom + 1, right + 1)

    def scan(self) -> Iterator[Stored]:
        for code in self._patches.tolist():
            low = np.array([code >> 32, code % 2**32 - _HALF]) << _PATCH_BITS
            yield Stored(self._box(low, low + 2**_PATCH_BITS - 1), None, "points", 0)

    def read_plan(self, channels: Channels, box: Box) -> list[list[int]]:
        """The runs of points that may reach into the box."""
        return [[s.start, s.stop] for s, *ends in self._runs if box.overlap(self._box(*ends))]
