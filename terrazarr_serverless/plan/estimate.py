"""The requests, bytes and worker time that a plan will take."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..ledger.manifest import LayerPlan, Storing
from ..model.grid import Tiling, ceil_div
from . import walk
from .capacity import Capacity
from .occupancy import Occupancy
from .planner import Plan
from .stages import BUCKET, RETILE, Stage
from .windows import BYTES_PER_SECOND, amplification

_TASK_SECONDS = 0.6
"""A remote task's start with Lithops' clients, and the requests that overlap no work."""
_PYRAMID = 4 / 3


def estimate(plan: Plan, maps: Sequence[Stage], capacity: Capacity) -> Counter[str]:
    """`source_gets`, `source_bytes`, `gets`, `puts`, `output_bytes`, `tasks` and `seconds`."""
    total: Counter[str] = Counter()
    for index, (part, occupancy) in enumerate(
        zip(plan.manifest.parts, plan.occupancies, strict=True)
    ):
        tasks = {m.name: int(m.occupied(index).sum()) for m in maps if index in m.cells}
        total.update(_of_part(part, occupancy, tasks, plan.manifest.storing, capacity))
    return total


def _of_part(
    part: LayerPlan,
    occupancy: Occupancy,
    tasks: dict[str, int],
    storing: Storing,
    capacity: Capacity,
) -> dict[str, float]:
    layer, windows = part.layer, part.windows
    everything = math.prod((*layer.channel_shape, *layer.levels[0]))
    pixels = occupancy.stored_pixels if layer.skips_absent else everything
    share = pixels / everything
    rate = amplification(layer, windows) * layer.layout.overread
    slabs, count = tasks.get(RETILE, 0), sum(tasks.values())
    unit = walk.unit_shape(layer, windows)
    units = len(Tiling(layer.levels[0], unit))
    units *= len(Tiling(layer.channel_shape, windows.channels))
    reads = slabs or units * share * rate
    if layer.layout.reader == "geotiff":
        if not slabs and unit[1] < layer.cols.stored_size:
            # Only a row of tiles lies end to end.
            reads *= ceil_div(unit[0], layer.layout.block[-2])
        reads += slabs or tasks["0"]  # Each task reads the header anew.
    objects = _objects(part, occupancy, storing, share)
    checks = objects if storing.sharded else objects / (storing.shard // storing.chunk) ** 2
    pieces = 2 * units * share if slabs else 0
    if layer.cloud:
        reads, pieces = (
            tasks[BUCKET],
            (2 * tasks["0"] + 2 * units * share) * layer.cloud.batches.counts[-1],
        )
    raw = pixels * np.dtype(layer.layout.dtype).itemsize * (1.5 if slabs else 1)
    return {
        "source_gets": max(occupancy.stored_objects * rate, reads),
        "source_bytes": occupancy.stored_bytes * rate,
        # A task reads the manifest and looks for its record; its parcel is read once.
        "gets": 3 * count + checks + pieces,
        # It writes a parcel or a slab, and a record.
        "puts": 2 * count + objects,
        "output_bytes": occupancy.stored_bytes * _PYRAMID,
        "tasks": count,
        "seconds": raw / BYTES_PER_SECOND / min(capacity.cpus, 1) + count * _TASK_SECONDS,
    }


def _objects(part: LayerPlan, occupancy: Occupancy, storing: Storing, share: float) -> float:
    """Shards, or chunks without sharding, were all that the source stores to hold data."""
    layer = part.layer
    piece = storing.shard if storing.sharded else storing.chunk
    planes = math.prod(layer.channel_shape) + any(output.is_mask for output in layer.outputs)
    occupied, total = occupancy.occupied, 0.0
    for level, shape in enumerate(layer.levels):
        if piece << level > part.windows.side:
            for axis in (1, 2):
                pairs = np.arange(0, occupied.shape[axis], 2)
                occupied = np.logical_or.reduceat(occupied, pairs, axis)
        whole = planes * math.prod(ceil_div(size, piece) for size in shape)
        least = planes * occupied.sum() / occupied.shape[0]
        total += min(whole, max(whole * share, least))
    return total
