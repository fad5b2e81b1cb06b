"""Points: a prepass buckets them, and stage 0 reads each window's buckets as cells."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from itertools import product

import google_crc32c
import numpy as np

from ..ledger.parcel import ParcelWriter, Summary
from ..model.grid import Box, Channels, Cut
from ..model.keys import Written
from ..model.rule import scalar
from ..model.source import Pixels
from ..pixels.statistics import Tally
from ..pixels.tile import Tile
from ..worker.context import Context, Fetch, Product
from .batches import CELL, FIRST_CHANNEL, Batch, batch_key, encode_batch
from .cloud import Cloud, validity


def run(context: Context) -> Product:
    """Stores one batch by bucket, and hands up its statistics."""
    task, ledger, cloud = context.task, context.ledger, Cloud.of(context.layer)
    (output,), (channels, box) = context.layer.outputs, task.region
    columns = []
    for layout, (read_plan, absent) in zip(cloud.columns, context.call.read_plans, strict=True):
        own = channels if layout is cloud.columns[2] else ()
        with contextlib.closing(context.reader(layout, [read_plan])) as reader:
            pixels = reader.read(own, box)
        shape = (*map(len, own), *box.shape)
        whole = pixels.values if pixels else np.full(shape, scalar(absent, layout.dtype))
        columns.append(whole[..., 0, :])
    x, y, placed = cloud.ruler.positions(*columns[:2])
    values = columns[2]

    parcel = ParcelWriter(ledger.storage, ledger.summary_key(task.kind.name, task.name))
    nodata = [scalar(text, values.dtype) for text in cloud.nodata]
    for channel in np.ndindex(values.shape[:-1]):
        tally, row = Tally(), np.ascontiguousarray(values[channel])[None]
        tally.add(Tile(row, nodata, placed[None]), 0, box.left, output.sample_step)
        parcel.add_summary(Summary(tally.moments, tally.take_sample(), None, 0, 0))
    parcel.seal()
    ledger.require_current()
    parcel.upload.commit()

    key = batch_key(output.name, task.cell)
    upload, size, checksum = ledger.storage.upload(key), 0, 0
    for piece in encode_batch(cloud, x, y, placed, values):
        upload.write(piece)
        size, checksum = size + len(piece), google_crc32c.extend(checksum, piece)
    ledger.require_current()
    upload.commit()
    return Product([Written(key, size, checksum)])


@contextlib.contextmanager
def open_window(context: Context) -> Iterator[Fetch]:
    """Reads a window from the batches that reach into it, one at a time."""
    layer, storage, cloud = context.layer, context.ledger.storage, Cloud.of(context.layer)
    (output,), (channels, window) = layer.outputs, context.task.region
    wanted = list(_buckets(cloud, window))
    positions = [cloud.batches.position(cell) for cell, _ in context.call.takes]
    keys = [batch_key(output.name, cloud.batches.number(position)) for position in positions]
    batches = storage.each(lambda key: Batch(storage, key, cloud, wanted), keys)

    def fetch(rows: Cut, cols: Cut) -> Pixels | None:
        box = Box(rows.start, cols.start, rows.stop, cols.stop)
        cells = None
        for position, batch in zip(positions, batches, strict=True):
            columns = _columns(cloud.batches.ranges(position)[:-1], channels)
            for number, (top, left) in _buckets(cloud, box).items():
                if (span := batch.spans.get(number)) is None:
                    continue
                cells = cells or _Cells(channels, box, layer.layout.dtype, output.rule.method)
                down, across = np.divmod(batch.read(CELL, span).astype(np.int64), cloud.bucket)
                flat = (top - box.top + down) * box.shape[1] + (left - box.left + across)
                for column, index in columns:
                    values = batch.read(column, span)
                    valid = validity(values, cloud.nodata)
                    cells.add(index, flat[valid], values[valid])
        return Pixels(cells.finish()) if cells else None

    yield fetch


def _buckets(cloud: Cloud, box: Box) -> dict[int, tuple[int, int]]:
    """The number and the first row and column of each bucket in a box."""
    spans = range(box.top, box.bottom), range(box.left, box.right)
    return {
        cloud.buckets.number((row, col)): (row * cloud.bucket, col * cloud.bucket)
        for row, col in cloud.buckets.touching(spans)
    }


def _columns(stored: Channels, channels: Channels) -> list[tuple[int, int]]:
    """For each of a batch's channels that the task has: its column, and its place in the task."""
    own = {channel: index for index, channel in enumerate(product(*channels))}
    numbered = enumerate(product(*stored), FIRST_CHANNEL)
    return [(column, own[channel]) for column, channel in numbered if channel in own]


class _Cells:
    """Takes valid points in input order."""

    def __init__(self, channels: Channels, box: Box, dtype: str, method: str) -> None:
        self._shape, self._dtype = (*map(len, channels), *box.shape), np.dtype(dtype)
        flat = math.prod(self._shape[:-2]), math.prod(box.shape)
        self._is_mean = method == "mean"
        self._values = np.zeros(flat, np.result_type(dtype, np.float64) if self._is_mean else dtype)
        self._counts = np.zeros(flat, np.int64 if self._is_mean else bool)

    def add(self, channel: int, cells: np.ndarray, values: np.ndarray) -> None:
        own, counts = self._values[channel], self._counts[channel]
        if self._is_mean:
            np.add.at(own, cells, values.astype(own.dtype))
            np.add.at(counts, cells, 1)
            return
        new = np.flatnonzero(~counts[cells])
        firsts, at = np.unique(cells[new], return_index=True)
        own[firsts], counts[firsts] = values[new[at]], True

    def finish(self) -> np.ndarray:
        values, empty = self._values, self._counts == 0
        if self._is_mean:
            for part in (values.real, values.imag) if values.dtype.kind == "c" else (values,):
                np.divide(part, self._counts, out=part)
        values[empty] = complex(math.nan, math.nan) if values.dtype.kind == "c" else math.nan
        return values.astype(self._dtype, copy=False).reshape(self._shape)
