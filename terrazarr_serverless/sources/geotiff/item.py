"""A file's place in a raster, as the planner hands it to a task."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...model.grid import Box


class MosaicItem(NamedTuple):
    """It travels as a JSON list."""

    url: str
    box: Box
    """The part of the raster that the file fills."""
    shape: tuple[int, int]
    """The file's own."""
    origin: tuple[int, int] = (0, 0)
    """The file's row and column that lie at the top left of `box`."""
    layer: int = 0
    """Its index in a stack."""
    bands: tuple[tuple[int, int], ...] | None = None
    """Pairs of the raster's band and the file's, where they are not all the same."""
    alpha: int | None = None
    """The file's band that masks it."""
    mask: tuple[str, int] | None = None
    """The mask's file, as a suffix of the URL, and the number of its image there."""
    transparent: str | None = None
    """A value that a VRT does not take from this file. As text, since it may be NaN."""
    sparse: str = "0"
    """The value of blocks that the file does not store."""

    @property
    def masked(self) -> bool:
        return self.mask is not None or self.alpha is not None

    def gives(self, bands: range) -> bool:
        return not self.bands or any(band in bands for band, _ in self.bands)

    def is_sparse_as(self, value: float | None) -> bool:
        return same_nodata(parse_number(self.sparse), value)


def same_nodata(one: float | None, other: float | None) -> bool:
    return one == other or (one != one and other != other)


def held(value: int | float | None, dtype: np.dtype) -> int | float | None:
    """`value` as the dtype holds it. None if it cannot, which the planner refuses."""
    if value is None:
        return None
    if dtype.kind in "fc":
        with np.errstate(over="ignore"):
            return float(dtype.type(value).real)
    bounds = np.iinfo(dtype)
    return int(value) if bounds.min <= value <= bounds.max and value == int(value) else None


def parse_number(text: str) -> int | float | None:
    """An integer stays exact."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return None


class BoxIndex:
    """Finds, among many boxes, those that overlap one."""

    def __init__(self, boxes: list[Box]) -> None:
        table = np.array(boxes, np.int64).reshape(-1, 4)
        self._order = np.argsort(table[:, 0], kind="stable")
        self._sides = np.ascontiguousarray(table[self._order].T)
        self._reach = np.maximum.accumulate(self._sides[2])

    def overlapping(self, box: Box) -> list[int]:
        """Their numbers, ascending."""
        first = np.searchsorted(self._reach, box.top, "right")
        last = np.searchsorted(self._sides[0], box.bottom)
        _, left, bottom, right = self._sides[:, first:last]
        hit = (bottom > box.top) & (left < box.right) & (right > box.left)
        return np.sort(self._order[first:last][hit]).tolist()
