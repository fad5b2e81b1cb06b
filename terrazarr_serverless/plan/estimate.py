"""The requests, bytes and worker time that a plan will take."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..ledger.manifest import LayerPlan
from ..model.grid import Tiling, ceil_div
from ..model.layer import Storing
from . import walk
from .capacity import Capacity
from .occupancy import Occupancy
from .planner import Plan
from .prepass import prepass_of
from .stages import WINDOWS, Stage, StageKind
from .windows import BYTES_PER_SECOND, amplification

_TASK_SECONDS = 0.6
"""A remote task's start with Lithops' clients, and the requests that overlap no work."""
_PYRAMID = 4 / 3


def estimate(plan: Plan, stages: Sequence[Stage], capacity: Capacity) -> Counter[str]:
    """`source_gets`, `source_bytes`, `gets`, `puts`, `output_bytes`, `tasks` and `seconds`."""
    total: Counter[str] = Counter()
    for index, (part, occupancy) in enumerate(
        zip(plan.manifest.parts, plan.occupancies, strict=True)
    ):
        tasks = {s.kind: int(s.occupied(index).sum()) for s in stages if index in s.grids}
        total.update(_of_part(part, occupancy, tasks, plan.manifest.storing, capacity))
    return total


def _of_part(
    part: LayerPlan,
    occupancy: Occupancy,
    tasks: dict[StageKind, int],
    storing: Storing,
    capacity: Capacity,
) -> dict[str, float]:
    layer, windows = part.layer, part.windows
    everything = math.prod((*layer.channel_shape, *layer.levels[0]))
    pixels = occupancy.stored_pixels if layer.skips_absent else everything
    share = pixels / everything
    rate = amplification(layer, windows) * layer.layout.overread
    prepass, count = prepass_of(layer, windows), sum(tasks.values())
    slabs = sum(n for kind, n in tasks.items() if kind.depth is None)
    unit = walk.unit_shape(layer, windows)
    units = len(Tiling(layer.levels[0], unit))
    units *= len(Tiling(layer.channel_shape, windows.channels))
    reads = slabs or units * share * rate
    if layer.layout.reader == "geotiff":
        if not slabs and unit[1] < layer.cols.stored_size:
            # Only a row of tiles lies end to end.
            reads *= ceil_div(unit[0], layer.layout.block[-2])
        reads += slabs or tasks[WINDOWS]  # Each task reads the header anew.
    objects = _objects(part, occupancy, storing, share)
    checks = objects if storing.sharded else objects / (storing.shard // storing.chunk) ** 2
    pieces = prepass.window_gets(tasks[WINDOWS], units * share) if prepass else 0
    raw = pixels * np.dtype(layer.layout.dtype).itemsize * (1.5 if windows.slab else 1)
    return {
        "source_gets": max(occupancy.stored_objects * rate, reads),
        "source_bytes": occupancy.stored_bytes * rate,
        # A task checks its turn three times and looks for its record. What it hands up is read.
        "gets": 6 * count + checks + pieces,
        # It writes a parcel, its summaries and a record.
        "puts": 3 * count + objects,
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
