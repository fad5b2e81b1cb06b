"""Shards that a task wrote before it was cut short, and does not write again at a resume.

The source may change under an unfinished window. Where it is now empty, nothing would replace
the shard of the first attempt, and readers would see the old pixels.
"""

from __future__ import annotations

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ..ledger.ledger import Ledger
from ..model import jsonio
from ..model.keys import join, object_key
from ..plan.planner import Plan
from ..plan.stages import Stage, first_stage
from .existing import digest_of

_NOTES = "leftovers"


def find(ledger: Ledger, grid: Stage, pending: np.ndarray) -> dict[int, set[str]]:
    """The objects that were there before the task that owns them finished, by that task.

    They are noted in scratch space, since this driver too may die before it has removed them.
    """
    found: dict[int, set[str]] = defaultdict(set)
    if grid.name != "0":
        return found
    for index in grid.cells if pending.any() else ():
        # Windows that read scratch space or buckets get the same pixels every time.
        if first_stage(grid.manifest.parts[index]) == "0":
            for number, key in _stored(ledger, grid, index):
                if pending[number]:
                    found[number].add(key)
    storage, notes = ledger.storage, ledger.scratch_key(_NOTES)
    earlier = [storage.read(entry.key) for entry in storage.scan(notes)]
    if found:
        storage.write(join(notes, jsonio.fingerprint(found)), jsonio.dumps(found))
    for note in earlier:
        for task, keys in json.loads(note).items():
            found[int(task)].update(keys)
    return found


def remove(ledger: Ledger, plan: Plan, grid: Stage, found: dict[int, set[str]]) -> None:
    """Delete what the records of finished tasks do not list.

    Not before they finish: a remote worker of the stopped run may still be writing.
    """

    def unlisted(number: int) -> set[str]:
        name = grid.name, number, digest_of(plan, grid, number)
        if not ledger.has_record(*name):
            return set()
        return found[number] - {item.key for item in ledger.read_record(*name)["objects"]}

    if keys := set().union(*ledger.storage.each(unlisted, found)):
        ledger.require_current()
        ledger.storage.delete(keys)


def _stored(ledger: Ledger, grid: Stage, index: int) -> Iterator[tuple[int, str]]:
    """Each of a layer's stored objects that map 0 writes, after the number of its task."""
    part, cells, storing = grid.manifest.parts[index], grid.cells[index], grid.manifest.storing
    layer, piece = part.layer, storing.shard if storing.sharded else storing.chunk
    levels = range(len(layer.levels))
    if cells.shape[1:] != (1, 1):
        levels = levels[: (part.windows.side // piece).bit_length()]
    for level, output in itertools.product(levels, layer.outputs):
        folder = object_key(layer.group, level, output.name, ())
        rest: tuple[int, ...] = () if output.band is None else (output.band,)
        rest = (0,) * len(layer.channel_shape) if output.is_mask else rest
        rank = len(layer.layout.shape) - len(rest)
        for entry in ledger.storage.scan(folder):
            names = entry.key[len(folder) + 1 :].split("/")
            if len(names) != rank or not all(map(str.isdecimal, names)):
                continue
            *own, row, col = map(int, names)
            (group,) = cells.groups_of(tuple(range(at, at + 1) for at in (*own, *rest)))
            at = group, *((n * piece << level) // part.windows.side for n in (row, col))
            if all(n < most for n, most in zip(at, cells.shape, strict=True)):
                yield grid.offsets[index] + cells.number(*at), entry.key
