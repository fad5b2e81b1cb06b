"""What an output already holds, and what the options allow a run to do with it."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import Refused
from ..ledger.ledger import Ledger, LedgerId
from ..ledger.manifest import LayerPlan, Manifest
from ..ledger.turns import started_twice
from ..model.keys import HOME, MANIFEST, ROOT, join
from ..plan.differences import obstacle_to_resume, obstacle_to_update, variable_facts
from ..plan.planner import Plan
from ..plan.spec import OutputSpec
from ..plan.stages import stages_of
from ..storage import Location, Storage
from ..storage.base import LARGEST_PUT
from .pending import Pending

_ON_A_CHANGE = "Bring the output up to date with --update, or start anew with --overwrite."


@dataclass(frozen=True)
class Existing:
    data: bytes
    """The manifest as it was read, which a new one may replace."""
    manifest: Manifest
    ledger: Ledger
    was_committed: bool
    has_root: bool

    @property
    def is_complete(self) -> bool:
        return self.was_committed and self.has_root


def check_location(output: Location, spec: OutputSpec, base: Location | None) -> None:
    if output.scheme in ("http", "https"):
        raise Refused(
            f"{output.url} cannot be written: give a local path, or an s3://, gs:// or az:// URL."
        )
    _check_shard_bytes(output, spec)
    others = [("input", location) for location in spec.source.locations]
    for side, location in [*others, *([("base", base)] if base else [])]:
        if location.overlaps(output):
            remedy = "choose an output outside it" + ", or use --update" * (side == "base")
            raise Refused(f"The output {output.url} overlaps the {side} {location.url}: {remedy}.")


def _check_shard_bytes(output: Location, spec: OutputSpec) -> None:
    side = spec.storing.shard if spec.storing.sharded else spec.storing.chunk
    for layer in spec.layers if output.scheme != "file" else ():
        for level, variable in itertools.product(range(len(layer.levels))[:2], layer.outputs):
            pixels = math.prod(min(side, size) for size in layer.levels[level])
            if pixels * np.dtype(variable.rule.encoding(level).dtype).itemsize > 0.99 * LARGEST_PUT:
                raise Refused(
                    f"A shard of {variable.name} may exceed the 5 GiB that one request can put: "
                    "use a smaller --shard-size."
                )


def look(storage: Storage, spec: OutputSpec) -> Existing | None:
    """None if the storage holds no manifest."""
    if (data := storage.read_if_present(MANIFEST)) is None:
        return None
    manifest = Manifest.parse(data, storage.url_of(MANIFEST))
    ledger = Ledger(storage, LedgerId.of(manifest))
    if manifest.format == 1:
        manifest = _completed(ledger, manifest, spec)
    return Existing(data, manifest, ledger, ledger.was_committed(), ledger.has_root())


def _completed(ledger: Ledger, manifest: Manifest, spec: OutputSpec) -> Manifest:
    """Format 1 did not record all that format 2 does, but a finished store's root tells it."""
    nodes: dict[str, Any] = {}
    with contextlib.suppress(ValueError, KeyError, TypeError):
        root = json.loads(ledger.storage.read_if_present(ROOT) or b"")
        nodes = root["consolidated_metadata"]["metadata"]

    def with_facts(part: LayerPlan) -> LayerPlan:
        layer = part.layer
        with contextlib.suppress(KeyError, TypeError):
            arrays = {out.name: nodes[join(layer.group, 0, out.name)] for out in layer.outputs}
            attrs = arrays[layer.outputs[0].name]["attributes"]
            of = {
                name: variable_facts(array["dimension_names"][:-2], array["attributes"])
                for name, array in arrays.items()
            }
            facts = {
                "transform": attrs["spatial:transform"],
                "crs": attrs.get("proj:wkt2"),
                "of": of,
            }
            return replace(part, facts=facts)
        return part

    folders = set(manifest.folders)
    names = {name for folder, _, name in (p.rpartition("/") for p in nodes) if folder in folders}
    names.update(out.name for part in manifest.parts for out in part.layer.outputs)
    return replace(
        manifest,
        names=tuple(sorted(names if nodes else names.union(spec.names))),
        void="deleting" if ledger.was_being_deleted() else None,
        parts=tuple(map(with_facts, manifest.parts)),
    )


def require_empty(storage: Storage) -> None:
    foreign = (e.key for e in storage.scan() if not e.key.startswith(f"{HOME}/tmp/"))
    if (key := next(foreign, None)) is not None:
        if storage.stat(MANIFEST):
            raise started_twice(storage)
        raise Refused(
            f"{storage.url} holds data that is no run of terrazarr-serverless (such as {key}), and "
            "is never overwritten: choose another output, or remove it yourself."
        )
    if not storage.remote and storage.stat(""):
        raise Refused(f"{storage.url} is a file: give a folder that is new or empty.")


def is_continued(old: Existing, spec: OutputSpec) -> bool:
    """Whether the run goes on from what the output holds, or deletes it. Refuses all else."""
    options, manifest, url = spec.options, old.manifest, old.ledger.storage.url
    if options.overwrite or (options.base and manifest.void == "copying"):
        return False
    if manifest.void == "copying":
        raise Refused(f"{url} was being copied when its run stopped: give --base again.")
    if manifest.void:
        raise Refused(f"{url} was being deleted when its run stopped: start anew with --overwrite.")
    if options.base and old.is_complete and not options.resume:
        raise Refused(
            f"{url} already holds a pyramid: choose a new output for the edition, replace it with "
            "--overwrite, or drop --base and use --update."
        )
    if options.update or (options.base and not old.is_complete):
        require_edition(old, spec)
        return True
    if found := obstacle_to_resume(spec, manifest):
        remedy = (
            _ON_A_CHANGE if found[1] else "Replace it with --overwrite, or choose another output."
        )
        raise Refused(f"{url} holds another conversion: {found[0]}. {remedy}")
    if not options.resume:
        raise Refused(
            f"{url} already holds this pyramid, complete: bring it up to date with --update, "
            "replace it with --overwrite, or accept it with --resume."
            if old.is_complete
            else f"{url} holds an unfinished run of this conversion: finish it with --resume or "
            "--update, or start anew with --overwrite."
        )
    if not spec.source.resumable:
        raise Refused(
            "This lazy object has no deterministic token, so a resume cannot tell that it is the "
            "same: start anew with --overwrite, or save it and convert the file."
        )
    # With no task there is no parcel either, and a resume can commit again.
    has_lost_root = manifest.format == 1 and old.was_committed and not old.has_root
    if has_lost_root and any(map(len, stages_of(manifest))):
        raise Refused(
            f"{url} was complete and has lost its {ROOT}, which a resume of its format cannot "
            "rebuild: restore it, or make it anew with --update or --overwrite."
        )
    return True


def require_edition(old: Existing, spec: OutputSpec) -> None:
    if obstacle := obstacle_to_update(spec, old.manifest):
        raise Refused(
            f"{old.ledger.storage.url} holds another pyramid than the one asked for: {obstacle}. "
            "Give the grid and the options that it was made with, or convert anew, with "
            "--overwrite or to another output."
        )


def find_base(storage: Storage, spec: OutputSpec) -> Existing:
    if (base := look(storage, spec)) is None:
        raise Refused(f"--base {storage.url} holds no run of terrazarr-serverless: check the path.")
    if not base.is_complete or base.manifest.void:
        raise Refused(f"--base {storage.url} is unfinished: finish it first, or name another.")
    require_edition(base, spec)
    return base


def require_unchanged(old: Existing, plan: Plan, pending: Pending) -> None:
    """A resume takes the source that its run began on, but for what is under unfinished tasks."""
    if plan.manifest.format > 1 and plan.manifest.turn == old.manifest.turn:
        return
    for stage in stages_of(old.manifest):
        for index in () if stage.kind.depth else stage.grids:
            today = plan.occupancies[index]
            now = today.prepass if today.prepass and stage.kind.depth is None else today.windows
            before = stage.occupied(index)
            if (
                now.occupied.shape == before.shape
                and (grown := np.flatnonzero(now.occupied & ~before)).size
            ):
                task = stage.describe(stage.offsets[index] + int(grown[0]))
                raise Refused(
                    f"The source has changed: it now has data under {task}, which was empty. "
                    + _ON_A_CHANGE
                )
    for stage, number, _ in pending.stale:
        task = "a task" if number is None else stage.describe(number)
        raise Refused(f"The source has changed under {task}, which is finished. {_ON_A_CHANGE}")
