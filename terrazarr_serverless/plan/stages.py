"""The maps of a manifest: which tasks each has, and what a task's integer stands for."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, product

import numpy as np

from ..ledger.manifest import LayerPlan, Manifest, unpack_bits
from ..model.grid import Box, Channels, morton
from .task_grid import FAN_IN, TaskGrid, batch_grid, last_stage, slab_grid, window_grid

RETILE = "retile"
BUCKET = "bucket"


@dataclass(frozen=True)
class Task:
    map: Stage
    number: int
    part_index: int
    cell: int
    """Its number among its layer's cells."""

    @property
    def part(self) -> LayerPlan:
        return self.map.manifest.parts[self.part_index]

    @property
    def cells(self) -> TaskGrid:
        return self.map.cells[self.part_index]

    @cached_property
    def region(self) -> tuple[Channels, Box]:
        return self.cells.region(self.cell)

    @property
    def reads_source(self) -> bool:
        return self.map.name == first_stage(self.part)

    @property
    def is_last(self) -> bool:
        """Whether its window is the whole raster."""
        return self.cells.shape[1:] == (1, 1)

    @property
    def side(self) -> int:
        """Pixels along a whole window of its map."""
        return self.part.windows.side * FAN_IN ** int(self.map.name)

    @property
    def owned_levels(self) -> range:
        """The levels whose shards lie whole in its window, and in no window of an earlier map."""
        end = (self.side // self.map.manifest.storing.shard).bit_length()
        start = 0 if self.map.name == "0" else end - FAN_IN.bit_length() + 1
        levels = range(len(self.part.layer.levels))
        return levels[start:] if self.is_last else levels[start:end]

    def children(self) -> list[Task]:
        """The tasks of the map before whose parcels this one takes, in quadtree order."""
        below = Stage(self.map.manifest, str(int(self.map.name) - 1))
        cells, occupied = below.cells[self.part_index], below.occupied(self.part_index)
        channels, box = self.region
        (group,) = cells.groups_of(channels)
        under = product(cells.rows_of(box.top, box.bottom), cells.cols_of(box.left, box.right))
        return [
            below.task(below.offsets[self.part_index] + cells.number(group, row, col))
            for row, col in sorted(under, key=lambda place: morton(*place))
            if occupied[group, row, col]
        ]

    def __str__(self) -> str:
        layer = self.part.layer
        channels, box = self.region
        names = ", ".join(output.name for output in layer.outputs)
        where = f"{layer.group}/{names}" if layer.group else names
        spans = ", ".join(f"{span.start}:{span.stop}" for span in channels)
        place = f"points {box.left}:{box.right}" if self.map.name == BUCKET else box
        window = f"{where}, channels {spans}, {place}" if spans else f"{where}, {place}"
        return f"task {self.number} of map {self.map.name} (window {window})"


class Stage:
    """Tasks are numbered through the layers in turn. An empty window has a number and no task."""

    def __init__(self, manifest: Manifest, name: str) -> None:
        self.manifest, self.name = manifest, name
        self.cells = {
            index: cells
            for index, part in enumerate(manifest.parts)
            if (cells := _cells(part, name)) is not None
        }
        starts = [0, *accumulate(len(cells) for cells in self.cells.values())]
        self.offsets = dict(zip(self.cells, starts, strict=False))
        self.numbers = starts[-1]
        self._starts, self._parts = starts, list(self.cells)

    def task(self, number: int) -> Task:
        index = self._parts[bisect_right(self._starts, number) - 1]
        return Task(self, number, index, number - self.offsets[index])

    def occupied(self, part_index: int) -> np.ndarray:
        """Which of a layer's cells have a task, in the shape of its cells."""
        part = self.manifest.parts[part_index]
        if self.name == BUCKET:
            return np.ones(self.cells[part_index].shape, bool)
        if self.name == RETILE:
            assert part.occupied_slabs is not None
            return unpack_bits(part.occupied_slabs, self.cells[part_index].shape)
        bits = unpack_bits(part.occupied, window_grid(part.layer, part.windows).shape)
        step = FAN_IN ** int(self.name)
        for axis in (1, 2) if step > 1 else ():
            bits = np.logical_or.reduceat(bits, np.arange(0, bits.shape[axis], step), axis)
        return bits

    @cached_property
    def wanted(self) -> np.ndarray:
        """For each number, whether it has a task."""
        return np.concatenate([self.occupied(index).ravel() for index in self.cells])

    def __len__(self) -> int:
        return int(np.count_nonzero(self.wanted))


def first_stage(part: LayerPlan) -> str:
    """The map that reads a layer's source."""
    return BUCKET if part.layer.cloud else RETILE if part.windows.slab else "0"


def _cells(part: LayerPlan, name: str) -> TaskGrid | None:
    if name == BUCKET:
        return batch_grid(part.layer.cloud) if part.layer.cloud else None
    if name == RETILE:
        return slab_grid(part.layer, part.windows.slab) if part.windows.slab else None
    if int(name) > last_stage(part.layer, part.windows):
        return None
    return window_grid(part.layer, part.windows, int(name))


def stages_of(manifest: Manifest) -> list[Stage]:
    """The maps in the order in which they run."""
    last = max(last_stage(part.layer, part.windows) for part in manifest.parts)
    names = sorted({first_stage(part) for part in manifest.parts} - {"0"})
    return [Stage(manifest, name) for name in (*names, *map(str, range(last + 1)))]
