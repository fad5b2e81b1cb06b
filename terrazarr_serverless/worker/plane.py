"""Builds the planes of a task. A plane is one channel of one variable."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator

import numpy as np

from ..geozarr import codecs
from ..ledger.parcel import Summary
from ..model.grid import morton
from ..model.layer import OutputVariable
from ..pixels.fold import Fold
from ..pixels.methods import METHODS
from ..pixels.statistics import Tally
from ..pixels.tile import Tile, is_all
from ..plan.walk import tile_side
from .context import Context
from .writer import Writer, open_writer

_Where = tuple[slice, slice]


class Workshop:
    """What the planes of a task share."""

    def __init__(self, context: Context, writer: Writer) -> None:
        task, storing = context.task, context.storing
        self.context, self.writer = context, writer
        tile = tile_side(context.layer, task.windows, storing, context.call.is_roomy)
        whole = (task.side // storing.chunk).bit_length()
        count = len(context.layer.levels) if task.is_last else whole
        self.sides = [max(min(tile, task.side >> level), storing.chunk) for level in range(count)]
        """The side of a tile, at each level that has whole chunks in the window."""
        self.planes = [
            Plane(self, index, output, channel)
            for index, (output, channel) in enumerate(context.layer.planes(task.region[0]))
        ]


@contextlib.contextmanager
def workshop(context: Context) -> Iterator[Workshop]:
    """On leaving, every shard, the parcel and the summaries are stored."""
    with open_writer(context) as writer:
        shop = Workshop(context, writer)
        yield shop
        for plane in shop.planes:
            plane.finish()


@functools.lru_cache(maxsize=64)
def _chunks(height: int, width: int, chunk: int) -> list[_Where]:
    """The chunks of a tile, in quadtree order."""
    corners = itertools.product(range(0, height, chunk), range(0, width, chunk))
    ordered = sorted(corners, key=lambda corner: morton(corner[0] // chunk, corner[1] // chunk))
    return [(slice(top, top + chunk), slice(left, left + chunk)) for top, left in ordered]


class Plane:
    def __init__(
        self, shop: Workshop, index: int, output: OutputVariable, channel: tuple[int, ...]
    ) -> None:
        layer, storing, rule = shop.context.layer, shop.context.storing, output.rule
        self.output, self.channel = output, channel
        self._shop, self._index = shop, index
        self._layer, self._storing = layer, storing
        self._method = METHODS[rule.method](rule)
        self._encoders = [
            codecs.encoder(codecs.for_array(storing.codec, encoding.dtype, storing.chunk))
            for encoding in (rule.native, rule.overview)
        ]
        self._fills = rule.native.fill_value, rule.overview.fill_value
        self._nodata = rule.native.finite_nodata
        self._zero_background = layer.has_zero_background(output, channel)
        self._skips_fill = self._zero_background or bool(rule.native.nodata)
        """Whether a chunk that is all fill leaves no trace in the overviews and statistics."""
        prepass = shop.context.task.prepass
        self._counts = not (prepass and prepass.has_statistics)
        self.tally = Tally()
        self.fold = Fold(self._method, layer.levels, shop.sides, self._emit, self._zero_background)

    def add_native(self, top: int, left: int, values: np.ndarray, mask: np.ndarray | None) -> None:
        """Take a tile of level 0."""
        values, chunk = np.ascontiguousarray(values), self._storing.chunk
        stored = self._emit(0, top, left, values)
        if not self._skips_fill or len(stored) == len(_chunks(*values.shape, chunk)):
            self._fold_native(top, left, values, mask)
            return
        for rows, cols in stored:
            own = None if mask is None else mask[rows, cols]
            self._fold_native(top + rows.start, left + cols.start, values[rows, cols], own)

    def _fold_native(
        self, top: int, left: int, values: np.ndarray, mask: np.ndarray | None
    ) -> None:
        mask = None if mask is None else np.ascontiguousarray(mask)
        tile = Tile(np.ascontiguousarray(values), self._nodata, mask)
        if self._counts:
            self.tally.add(tile, top, left, self.output.sample_step)
        if len(self._layer.levels) > 1:
            self.fold.push(0, top, left, self._method.start(tile))

    def _emit(self, level: int, top: int, left: int, pixels: np.ndarray) -> list[_Where]:
        """Store a tile's chunks, but for those that are all fill. Gives where they lie in it."""
        chunk, fill, stored = self._storing.chunk, self._fills[level > 0], []
        for where in _chunks(*pixels.shape, chunk):
            if not is_all(own := pixels[where], fill):
                row, col = (top + where[0].start) // chunk, (left + where[1].start) // chunk
                self._store(level, row, col, np.ascontiguousarray(own))
                stored.append(where)
        return stored

    def _store(self, level: int, row: int, col: int, pixels: np.ndarray) -> None:
        chunk = self._storing.chunk
        if pixels.shape != (chunk, chunk):
            whole = np.full((chunk, chunk), self._fills[level > 0], pixels.dtype)
            whole[: pixels.shape[0], : pixels.shape[1]] = pixels
            pixels = whole
        self._shop.writer.add(self._index, level, row, col, self._encoders[level > 0](pixels))

    def take(self, level: int, top: int, left: int, summary: Summary) -> None:
        """Take what a child handed up, whose state lies at this place of `level`."""
        self.tally.merge(summary.moments, summary.sample)
        self.fold.with_data += summary.with_data
        self.fold.blanked += summary.blanked
        if summary.state:
            self.fold.place(level, top, left, summary.state)

    def finish(self) -> None:
        fold, tally = self.fold, self.tally
        fold.finish()
        self._shop.writer.close(self._index)
        summary = Summary(
            tally.moments, tally.take_sample(), fold.top, fold.with_data, fold.blanked
        )
        self._shop.writer.summaries.add_summary(summary)
