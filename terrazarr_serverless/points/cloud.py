"""A variable over points, and the cells into which they fall. It is stored in the manifest."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..model import jsonio
from ..model.grid import Tiling
from ..model.layer import Layer
from ..model.rule import scalar
from ..model.source import Layout


def validity(values: np.ndarray, nodata: tuple[str, ...]) -> np.ndarray:
    valid = np.isfinite(values)
    for text in nodata:
        valid &= values != scalar(text, values.dtype)
    return valid


@dataclass(frozen=True)
class Packing:
    """How a stored coordinate becomes a position."""

    nodata: tuple[str, ...]
    scale: float
    offset: float

    def unpack(self, stored: np.ndarray) -> np.ndarray:
        position = stored.astype(np.float64) * self.scale + self.offset
        position[~validity(stored, self.nodata)] = np.nan
        return position


@dataclass(frozen=True)
class Ruler:
    """Measures positions in cells, east and south of the origin of their coordinates."""

    resolution: float
    x: Packing
    y: Packing
    wrap_longitude: bool
    bbox: tuple[float, ...] | None

    def positions(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """x, y, and which of the points are on the map."""
        x, y = self.x.unpack(x), self.y.unpack(y)
        if self.wrap_longitude:
            x[x >= 180] -= 360
        placed = np.isfinite(x) & np.isfinite(y)
        if self.bbox:
            west, south, east, north = self.bbox
            placed &= (west <= x) & (x <= east) & (south <= y) & (y <= north)
        return x, y, placed

    def measure(self, x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        """Down and across. 0.3 lies on a border of cells of 0.1, though 0.3 / 0.1 is below 3."""
        measures = [y / -self.resolution, x / self.resolution]
        for measure in measures:
            border = np.rint(measure)
            np.copyto(measure, border, where=np.abs(measure - border) <= 5e-16 * np.abs(border))
        return measures


@dataclass(frozen=True)
class Cloud:
    columns: tuple[Layout, Layout, Layout]
    """x, y and the variable, each read as a raster of one row: (channels…, 1, points)."""
    nodata: tuple[str, ...]
    ruler: Ruler
    origin: tuple[int, int]
    """The grid's first row and column, by the ruler."""
    size: tuple[int, int]
    placed: int
    """How many of the points are on the map."""
    batch: tuple[int, ...]
    """What one task buckets: (channels…, points)."""
    bucket: int
    """Cells along a bucket's side."""

    @classmethod
    def of(cls, layer: Layer) -> Cloud:
        settings = {key: value for key, value in (layer.prepass or {}).items() if key != "name"}
        return jsonio.load(cls, settings)

    @property
    def count(self) -> int:
        return self.columns[2].shape[-1]

    @property
    def batches(self) -> Tiling:
        return Tiling((*self.columns[2].shape[:-2], self.count), self.batch)

    @property
    def buckets(self) -> Tiling:
        return Tiling(self.size, (self.bucket, self.bucket))

    def cells(self, x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        """Rows and columns. A point on the grid's far edge belongs to the last cell."""
        axes = zip(self.ruler.measure(x, y), self.origin, self.size, strict=True)
        return [np.minimum(np.floor(at).astype(np.int64) - first, n - 1) for at, first, n in axes]
