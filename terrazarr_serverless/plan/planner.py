"""From an output spec to a manifest: a new one, or that of the run which is resumed."""

from __future__ import annotations

import math
import uuid
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import Refused
from ..ledger.manifest import FORMAT, LayerPlan, Manifest, Windows, pack_bits
from ..model import jsonio
from ..model.rule import spell
from ..options import flag_of
from ..pixels.methods import METHODS
from ..storage import Location
from ..version import __version__
from .capacity import Capacity
from .memory import Access, task_memory
from .occupancy import Occupancy, occupancy
from .spec import OutputSpec
from .stages import BUCKET, RETILE, Stage, Task
from .task_grid import stored_boxes
from .windows import Chooser, amplification, check_task_count, too_little_memory


@dataclass(frozen=True)
class Plan:
    spec: OutputSpec
    manifest: Manifest
    occupancies: tuple[Occupancy, ...]
    """One for each part, from today's listing."""
    task_memory_bytes: int
    is_roomy: bool
    """Whether that includes tiles of several chunks, which are quicker."""
    notices: tuple[str, ...]

    @property
    def read_amplification(self) -> float:
        parts = self.manifest.parts
        rates = [amplification(p.layer, p.windows) * p.layer.layout.overread for p in parts]
        return float(np.average(rates, weights=[s.stored_bytes + 1 for s in self.occupancies]))

    def read_plans(self, task: Task) -> list[Any]:
        """What a task must know of today's listing."""
        raster, (channels, box) = self.spec.rasters[task.part_index], task.region
        if task.map.name == BUCKET:
            own = (), (), channels
            pairs = zip(raster.columns, own, strict=True)
            return [
                [each.inventory.read_plan(part, box), spell(each.absent)] for each, part in pairs
            ]
        if task.reads_source or (raster.cloud and task.map.name == "0"):
            return [
                raster.inventory.read_plan(channels, b) for b in stored_boxes(task.part.layer, box)
            ]
        return []


def new_plan(spec: OutputSpec, output: Location, capacity: Capacity) -> Plan:
    access = _access(spec, output)
    windows = [
        Chooser(layer, spec.storing, access, capacity).choose(spec.options.window_shards)
        for layer in spec.layers
    ]
    check_task_count(spec.layers, windows)
    occupancies = _occupancies(spec, windows)
    parts = [
        LayerPlan(layer, w, pack_bits(s.occupied), pack_bits(s.first_occupied) if w.slab else None)
        for layer, w, s in zip(spec.layers, windows, occupancies, strict=True)
    ]
    manifest = Manifest(
        run=uuid.uuid4().hex[:16],
        format=FORMAT,
        written_by=__version__,
        source=spec.source.name,
        source_print=spec.source_print(),
        pixel_print=spec.pixel_print(),
        options=_pixel_options(spec),
        storing=spec.storing,
        folders=spec.folders,
        groups=spec.groups,
        parts=tuple(parts),
    )
    notices = (*spec.notices, *_sparsity_notices(manifest, occupancies))
    return Plan(spec, manifest, occupancies, *_memory(manifest, access, capacity), notices)


def resumed_plan(
    spec: OutputSpec, output: Location, manifest: Manifest, capacity: Capacity
) -> Plan:
    """The plan of an earlier run, which `difference` has found to be this one."""
    memory = _memory(manifest, _access(spec, output), capacity)
    windows = [part.windows for part in manifest.parts]
    occupancies = _occupancies(spec, windows)
    for name in (RETILE, "0"):
        grid = Stage(manifest, name)
        for index in grid.cells:
            now = (
                occupancies[index].first_occupied if name == RETILE else occupancies[index].occupied
            )
            if (grown := np.flatnonzero(now & ~grid.occupied(index))).size:
                task = grid.task(grid.offsets[index] + int(grown[0]))
                raise Refused(
                    f"The source has changed: it now has data under {task}, which was empty. "
                    "Start anew with --overwrite."
                )
    notices = list(spec.notices)
    if shards := spec.options.window_shards:
        side = manifest.storing.shard << (shards.bit_length() - 1)
        if any(w.side != side for w in windows):
            notices.append("--window-shards is ignored: a resumed run keeps its windows.")
    return Plan(spec, manifest, occupancies, *memory, tuple(notices))


def require_memory(plan: Plan, capacity: Capacity) -> None:
    """A resumed run keeps its windows, so they may not fit today's workers."""
    if plan.task_memory_bytes > capacity.memory_bytes:
        what, remedy = "A task of the run that is resumed", "start anew with --overwrite"
        raise too_little_memory(what, plan.task_memory_bytes, capacity, remedy)


def difference(spec: OutputSpec, manifest: Manifest) -> str | None:
    """How this request differs from the one that wrote `manifest`, or None if it does not."""
    if spec.source.name != manifest.source:
        return f"the source was {manifest.source}, and is now {spec.source.name}"
    same_source = spec.source_print() == manifest.source_print
    if same_source and spec.pixel_print() == manifest.pixel_print:
        return None
    changes = [
        f"{flag_of(name)} was {_shown(manifest.options.get(name))}, and is now {_shown(value)}"
        for name, value in _pixel_options(spec).items()
        if value != manifest.options.get(name)
    ]
    return "; ".join(changes) or "the source's metadata has changed"


def _shown(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{key}={item}" if key else item for key, item in value.items()]
    if value is None or value == []:
        return "not given"
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)[:80]


def _pixel_options(spec: OutputSpec) -> dict[str, object]:
    return jsonio.strict(spec.options.shaping())


def _access(spec: OutputSpec, output: Location) -> Access:
    sources = [raster.layout.location or output for raster in spec.read]
    remote = any(location.scheme != "file" for location in sources)
    return Access(remote, output.scheme != "file", spec.options.threads_per_worker)


def _occupancies(spec: OutputSpec, windows: list[Windows]) -> tuple[Occupancy, ...]:
    return tuple(map(occupancy, spec.layers, windows, spec.rasters))


def _memory(manifest: Manifest, access: Access, capacity: Capacity) -> tuple[int, bool]:
    """What a task needs, with large tiles if they fit; and whether they do."""

    def needed(is_roomy: bool) -> int:
        own = replace(access, is_roomy=is_roomy)
        return max(task_memory(p.layer, p.windows, manifest.storing, own) for p in manifest.parts)

    roomy = needed(True)
    return (roomy, True) if roomy <= capacity.memory_bytes else (needed(False), False)


def _sparsity_notices(manifest: Manifest, occupancies: tuple[Occupancy, ...]) -> list[str]:
    notices = []
    for part, found in zip(manifest.parts, occupancies, strict=True):
        layer, output = part.layer, part.layer.outputs[0]
        share = found.stored_pixels / math.prod((*layer.channel_shape, *layer.levels[0]))
        empty = layer.skips_absent and (output.rule.native.nodata or layer.layout.masked)
        blanks = METHODS[output.rule.method].blanks and len(layer.levels) > 1
        if empty and blanks and share < output.rule.min_valid:
            notices.append(
                f"Only {100 * share:.2g} % of {output.name} is stored, so --min-valid "
                f"{output.rule.min_valid:g} may blank its overviews. --min-valid 0 keeps every "
                "pixel that has data."
            )
    return notices
