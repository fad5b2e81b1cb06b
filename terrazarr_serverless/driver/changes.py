"""What an update would change, for `plan` to show."""

from __future__ import annotations

import json
import zlib
from typing import Any

import numpy as np

from ..ledger.ledger import LISTING
from ..model import jsonio
from ..model.grid import ceil_div
from ..plan.planner import Plan
from ..plan.stages import WINDOWS, Task, stages_of
from .existing import Existing
from .pending import Pending, objects_of, records_of

_FILES_NAMED = 5


def pack_listing(files: dict[str, int]) -> bytes:
    return zlib.compress(jsonio.dumps(files), 1)


def changes(earlier: Existing, plan: Plan, pending: Pending) -> dict[str, Any]:
    ledger, before = earlier.ledger, {p.layer.name: p.layer for p in earlier.manifest.parts}
    windows = next(stage for stage in plan.stages if stage.kind == WINDOWS)
    stale = [record for _, _, record in pending.stale]
    if earlier.manifest.run != plan.manifest.run:
        stale = list(records_of(ledger, stages_of(earlier.manifest)))
    shards = sum(1 for _ in objects_of(ledger, stale))
    if earlier.has_root and not earlier.was_committed:
        # An update that stopped has withdrawn the records which told of its tasks' shards.
        recorded = {(stage, number) for stage, number, _ in pending.stale}
        shards += sum(
            _most_shards(stage.task(number))
            for stage, flags in pending.tasks.items()
            for number in np.flatnonzero(flags).tolist()
            if stage.kind.depth is not None and (stage, number) not in recorded
        )
    return {
        "files": _files(ledger.storage.read_if_present(LISTING), plan.files),
        "channels": {
            layer.name: {"was": before[layer.name].channel_shape, "now": layer.channel_shape}
            for layer in plan.spec.layers
            if layer.channel_shape != before[layer.name].channel_shape
        },
        "windows": int(np.count_nonzero(pending.tasks[windows])),
        "shards_to_replace": shards,
    }


def _most_shards(task: Task) -> int:
    channels, box = task.region
    piece = task.storing.shard if task.storing.sharded else task.storing.chunk
    height, width = box.bottom - box.top, box.right - box.left
    return sum(
        ceil_div(height, piece << level) * ceil_div(width, piece << level)
        for own in task.layer.slices(channels)
        for level in task.owned_levels
        if level >= own.first_level
    )


def _files(packed: bytes | None, today: dict[str, int]) -> dict[str, Any] | None:
    """Against the last commit. None if either listing is unknown."""
    try:
        before = json.loads(zlib.decompress(packed or b""))
    except (zlib.error, ValueError):
        return None
    if "" in before or "" in today:
        return None
    found = {
        "replaced": [url for url in today.keys() & before.keys() if today[url] != before[url]],
        "added": today.keys() - before.keys(),
        "removed": before.keys() - today.keys(),
    }
    return {
        kind: {"count": len(urls), "first": sorted(urls)[:_FILES_NAMED]}
        for kind, urls in found.items()
    }
