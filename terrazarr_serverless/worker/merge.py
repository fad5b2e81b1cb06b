"""A task of a follow-up stage: joins its children's chunks, and reduces their states further."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable

from ..errors import Corrupt, Denied, Missing
from ..geozarr.shard import chunks_per_shard, index_bytes, parse_index
from ..ledger.parcel import REMEDY, Parcel, chunk_checksum
from ..model.grid import Box, ceil_div, morton
from ..pixels.statistics import FINEST_HANDED_ON
from ..plan.memory import parcel_bytes
from ..plan.stages import StageKind
from ..plan.task_grid import FAN_IN, window_grid
from .context import Context, Product
from .plane import workshop
from .writer import Writer

Chunk = tuple[int, int, int, int, bytes]
"""The index of its slice, its level, row and column, and its bytes."""


def merge_parcels(context: Context) -> Product:
    ledger, task = context.ledger, context.task
    below = StageKind.at(task.depth - 1).name
    grid = window_grid(task.layer, task.windows, task.depth - 1)
    state_level = (task.side // FAN_IN // task.storing.chunk).bit_length()
    step = FINEST_HANDED_ON if ledger.id.format > 1 else 1

    def read(child: tuple[int, str]) -> tuple[Box, Parcel, Iterable[Chunk]]:
        (_, box), name = grid.region(child[0]), child[1]
        summaries = Parcel(ledger.storage, ledger.summary_key(below, name))
        if ledger.id.format == 1 or not summaries.handed:
            return box, summaries, summaries.chunks()
        try:
            return box, summaries, Parcel(ledger.storage, ledger.parcel_key(below, name)).chunks()
        except (Missing, Denied):
            # A commit removes parcels, once the shards hold their chunks.
            if not context.call.replaces:
                raise
        return box, summaries, [c for run in summaries.handed for c in stored.chunks(box, *run)]

    size = parcel_bytes(task.layer, task.windows, task.storing, task.depth - 1)
    children = context.read_ahead(read, context.call.takes, size, ledger.storage.remote)
    with workshop(context) as shop, contextlib.closing(children):
        stored = _StoredChunks(context, shop.writer)
        for box, summaries, chunks in children:
            for chunk in chunks:
                shop.writer.add(*chunk)
            corner = box.top >> state_level, box.left >> state_level
            for plane, summary in zip(shop.planes, summaries.summaries(step), strict=True):
                plane.take(state_level, *corner, summary)
    return shop.writer.product


class _StoredChunks:
    """Reads back from the shards what an unchanged child handed up for an earlier edition."""

    def __init__(self, context: Context, writer: Writer) -> None:
        self._storage, self._task, self._writer = context.ledger.storage, context.task, writer
        self._indexes: dict[str, dict[tuple[int, int], range]] = {}

    def chunks(self, box: Box, index: int, level: int, checksum: int) -> list[Chunk]:
        """They lie in one shard, end to end."""
        storing = self._task.storing
        reach, across = storing.chunk << level, storing.shard // storing.chunk
        rows = range(box.top // reach, ceil_div(box.bottom, reach))
        cols = range(box.left // reach, ceil_div(box.right, reach))
        places = sorted(itertools.product(rows, cols), key=lambda place: morton(*place))
        key = self._writer.key(index, level, (rows.start // across, cols.start // across))
        shape = chunks_per_shard(self._task.layer.levels[level], storing.chunk, storing.shard)
        # A duplicate of this task may replace the shard between the two reads, and so move them.
        for _ in range(3):
            if (spans := self._indexes.get(key)) is None:
                tail = self._storage.read_if_present(key, -index_bytes(shape)) or b""
                spans = self._indexes[key] = parse_index(tail, shape)
            own = {
                at: span for at in places if (span := spans.get((at[0] % across, at[1] % across)))
            }
            start = min((span.start for span in own.values()), default=0)
            stop = max((span.stop for span in own.values()), default=0)
            data, found, chunks = self._storage.read_if_present(key, start, stop) or b"", 0, []
            for (row, col), span in own.items():
                encoded = data[span.start - start : span.stop - start]
                found = chunk_checksum(found, row, col, encoded)
                chunks.append((index, level, row, col, encoded))
            if chunks and found == checksum:
                return chunks
            self._indexes.pop(key, None)
        raise Corrupt(
            f"The chunks of {box} are in no parcel, and {self._storage.url_of(key)} has lost them "
            f"or is damaged, {REMEDY}"
        )
