"""What an update would change, for `plan` to show."""

from __future__ import annotations

import json
import zlib
from typing import Any

import numpy as np

from ..ledger.ledger import LISTING
from ..model import jsonio
from ..plan.planner import Plan
from ..plan.stages import WINDOWS, stages_of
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
    return {
        "files": _files(ledger.storage.read_if_present(LISTING), plan.files),
        "channels": {
            layer.name: {"was": before[layer.name].channel_shape, "now": layer.channel_shape}
            for layer in plan.spec.layers
            if layer.channel_shape != before[layer.name].channel_shape
        },
        "windows": int(np.count_nonzero(pending.tasks[windows])),
        "shards_to_replace": sum(1 for _ in objects_of(ledger, stale)),
    }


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
