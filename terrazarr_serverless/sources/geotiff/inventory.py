"""Tells the planner what a mosaic stores, and each task which files lie under it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from ...model.grid import Box, Channels
from ...model.source import Stored
from .item import BoxIndex
from .mosaic import Mosaic


class MosaicInventory:
    def __init__(self, mosaic: Mosaic, absent: float) -> None:
        self._mosaic, self._absent = mosaic, absent
        self._index = BoxIndex([piece.box for piece in mosaic.pieces])

    def scan(self) -> Iterator[Stored]:
        mosaic, masked = self._mosaic, self._mosaic.masked
        for piece, contents in zip(mosaic.pieces, mosaic.contents, strict=True):
            channels: Channels | None = None
            if mosaic.labels:
                channels = range(piece.layer, piece.layer + 1), range(len(mosaic.header.bands))
            elif piece.bands:
                channels = (range(piece.bands[0][0], piece.bands[-1][0] + 1),)
            runs = contents.runs
            if (masked and not piece.masked) or not piece.is_sparse_as(self._absent):
                # Its sparse blocks do not read as a gap does, so they need their tasks.
                runs = [(Box(0, 0, *piece.shape), sum(size for _, size in runs))]
            down, across = piece.box.top - piece.origin[0], piece.box.left - piece.origin[1]
            for (top, left, bottom, right), size in runs:
                run = Box(top + down, left + across, bottom + down, right + across)
                if box := run.overlap(piece.box):
                    share = math.prod(box.shape) / math.prod(run.shape)
                    yield Stored(box, channels, contents.stamp, round(size * share))

    def read_plan(self, channels: Channels, box: Box) -> list[list[Any]]:
        """Each piece under the region, after its number."""
        pieces = self._mosaic.pieces
        # In a stack, a piece's number is its layer.
        near = channels[0] if self._mosaic.labels else self._index.overlapping(box)
        found = (n for n in near if pieces[n].box.overlap(box) and pieces[n].gives(channels[-1]))
        return [[number, *pieces[number]] for number in found]
