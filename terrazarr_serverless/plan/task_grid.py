"""The grid of tasks of one layer in one stage."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from ..model.grid import Box, Channels, Tiling
from ..model.layer import Layer, Windows
from ..model.source import Raster

FAN_IN = 4
"""A follow-up task takes the parcels of FAN_IN by FAN_IN children."""


@dataclass(frozen=True)
class TaskGrid:
    """Groups of channels by rows by columns, in the output's pixels, numbered in C order."""

    channels: Tiling
    tops: Sequence[int]
    lefts: Sequence[int]
    size: tuple[int, int]

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        return len(self.channels), len(self.tops), len(self.lefts)

    def __len__(self) -> int:
        return math.prod(self.shape)

    def position(self, number: int) -> tuple[int, int, int]:
        rest, col = divmod(number, self.shape[2])
        return *divmod(rest, self.shape[1]), col

    def number(self, group: int, row: int, col: int) -> int:
        return (group * self.shape[1] + row) * self.shape[2] + col

    def region(self, number: int) -> tuple[Channels, Box]:
        group, row, col = self.position(number)
        bottom = self.tops[row + 1] if row + 1 < len(self.tops) else self.size[0]
        right = self.lefts[col + 1] if col + 1 < len(self.lefts) else self.size[1]
        box = Box(self.tops[row], self.lefts[col], bottom, right)
        return self.channels.ranges(self.channels.position(group)), box

    def groups_of(self, channels: Channels) -> list[int]:
        return [self.channels.number(position) for position in self.channels.touching(channels)]

    def rows_of(self, start: int, stop: int) -> range:
        return range(bisect_right(self.tops, start) - 1, bisect_left(self.tops, stop))

    def under(self, channels: Channels, box: Box) -> list[int]:
        """The numbers of the cells that hold any of a region."""
        rows, cols = self.rows_of(box.top, box.bottom), self.cols_of(box.left, box.right)
        return [self.number(*at) for at in product(self.groups_of(channels), rows, cols)]

    def cols_of(self, start: int, stop: int) -> range:
        return range(bisect_right(self.lefts, start) - 1, bisect_left(self.lefts, stop))


def window_grid(layer: Layer, windows: Windows, depth: int = 0) -> TaskGrid:
    side = windows.side * FAN_IN**depth
    height, width = layer.levels[0]
    channels = Tiling(layer.channel_shape, windows.channels)
    return TaskGrid(channels, range(0, height, side), range(0, width, side), (height, width))


def last_stage(layer: Layer, windows: Windows) -> int:
    """The depth of the first stage in which one window covers the whole raster."""
    number = 0
    while windows.side * FAN_IN**number < max(layer.levels[0]):
        number += 1
    return number


def stored_boxes(layer: Layer, box: Box) -> list[Box]:
    """Where a box of the output lies in the source: two boxes where longitudes wrap."""
    return [
        Box(rows.stored, cols.stored, rows.stored + rows.size, cols.stored + cols.size)
        for rows in layer.rows.cuts(box.top, box.bottom, layer.rows.stored_size)
        for cols in layer.cols.cuts(box.left, box.right, layer.cols.stored_size)
    ]


def source_read_plans(layer: Layer, raster: Raster, channels: Channels, box: Box) -> list[Any]:
    """What a task that reads a region of the output from the source must know of its listing."""
    return [raster.inventory.read_plan(channels, stored) for stored in stored_boxes(layer, box)]
