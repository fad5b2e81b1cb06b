"""Builds the planes of a task. A plane is one channel of one variable."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator

import google_crc32c
import numpy as np

from ..geozarr import codecs
from ..geozarr.shard import ShardWriter, chunks_per_shard
from ..ledger.manifest import OutputVariable
from ..ledger.parcel import ParcelWriter, Summary
from ..model.grid import morton
from ..model.keys import Written, object_key
from ..pixels.fold import Fold
from ..pixels.methods import METHODS
from ..pixels.statistics import Tally
from ..pixels.tile import Tile, is_all
from ..plan.walk import tile_side
from .context import Context
from .outbox import Outbox

_Where = tuple[slice, slice]


class Workshop:
    """What the planes of a task share."""

    def __init__(self, context: Context, outbox: Outbox) -> None:
        task, ledger, storing = context.task, context.ledger, context.storing
        self.context, self.outbox = context, outbox
        self.parcel = ParcelWriter(ledger.storage, ledger.parcel_key(task.map.name, task.number))
        self.written: list[Written] = []
        tile = tile_side(context.layer, task.part.windows, storing, context.call.is_roomy)
        whole = (task.side // storing.chunk).bit_length()
        count = len(context.layer.levels) if task.is_last else whole
        self.sides = [max(min(tile, task.side >> level), storing.chunk) for level in range(count)]
        """The side of a tile, at each level that has whole chunks in the window."""
        self.owned = task.owned_levels
        self.planes = [
            Plane(self, index, output, channel)
            for index, (output, channel) in enumerate(context.layer.planes(task.region[0]))
        ]


@contextlib.contextmanager
def workshop(context: Context) -> Iterator[Workshop]:
    """On leaving, every shard and the parcel are stored."""
    with Outbox(context.ledger) as outbox:
        shop = Workshop(context, outbox)
        yield shop
        for plane in shop.planes:
            plane.finish()
        shop.parcel.seal()
        outbox.send(shop.parcel.upload, 0, check_run=False)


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
        self._shards: dict[int, tuple[tuple[int, int], ShardWriter]] = {}
        self._chunks_put = 0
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
        if not self._layer.cloud:  # whose statistics are those of its points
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
        self.add_encoded(level, row, col, self._encoders[level > 0](pixels))

    def add_encoded(self, level: int, row: int, col: int, encoded: bytes) -> None:
        """Take a level's chunks in quadtree order, so that one shard of it is open at a time."""
        if not self._storing.sharded:
            self._put_chunk(level, row, col, encoded)
        elif level not in self._shop.owned:
            self._shop.parcel.add_chunk(self._index, level, row, col, encoded)
        else:
            across = self._storing.shard // self._storing.chunk
            shard = self._shard(level, (row // across, col // across))
            shard.add(row % across, col % across, encoded)

    def _key(self, level: int, position: tuple[int, int]) -> str:
        own = self.output.own(self.channel)
        return object_key(self._layer.group, level, self.output.name, (*own, *position))

    def _put_chunk(self, level: int, row: int, col: int, encoded: bytes) -> None:
        key = self._key(level, (row, col))
        upload = self._shop.context.ledger.storage.upload(key)
        upload.write(encoded)
        # The run is checked about as often as it would be for shards.
        is_due = self._chunks_put % (self._storing.shard // self._storing.chunk) ** 2 == 0
        self._chunks_put += 1
        self._shop.written.append(Written(key, len(encoded), google_crc32c.value(encoded)))
        self._shop.outbox.send(upload, len(encoded), check_run=is_due)
        self._shop.outbox.make_room()

    def _shard(self, level: int, position: tuple[int, int]) -> ShardWriter:
        if level in self._shards and self._shards[level][0] != position:
            self._close_shard(level)
            self._shop.outbox.make_room()
        if level not in self._shards:
            key, storing = self._key(level, position), self._storing
            chunks = chunks_per_shard(self._layer.levels[level], storing.chunk, storing.shard)
            upload = self._shop.context.ledger.storage.upload(key)
            self._shards[level] = position, ShardWriter(key, upload, chunks)
        return self._shards[level][1]

    def _close_shard(self, level: int) -> None:
        _, shard = self._shards.pop(level)
        written = shard.seal()
        self._shop.written.append(written)
        self._shop.outbox.send(shard.upload, written.size)

    def finish(self) -> None:
        fold, tally = self.fold, self.tally
        fold.finish()
        for level in list(self._shards):
            self._close_shard(level)
        sample = tally.sample(self.output.rule.native.dtype)
        tally.samples = []
        summary = Summary(tally.moments, sample, fold.top, fold.with_data, fold.blanked)
        self._shop.parcel.add_summary(summary)
