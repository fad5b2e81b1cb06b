"""What an output already holds, and what that means for a run."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..errors import Refused
from ..ledger.ledger import Ledger, read_manifest
from ..ledger.manifest import Manifest
from ..model.keys import MANIFEST, ROOT
from ..plan.planner import Plan, difference
from ..plan.spec import OutputSpec
from ..plan.stages import Stage, stages_of
from ..storage import Location, Storage
from ..storage.local import TEMPORARY


@dataclass(frozen=True)
class Existing:
    manifest: Manifest
    is_complete: bool
    is_resumed: bool
    """If not, it is to be overwritten."""


def check_location(output: Location, spec: OutputSpec) -> None:
    if output.scheme not in ("file", "s3"):
        raise Refused(f"{output.url} cannot be written: give a local path or an s3:// URL.")
    for location in spec.source.locations:
        if location.overlaps(output):
            raise Refused(
                f"The output {output.url} overlaps the input {location.url}: choose an output "
                "outside it."
            )


def find_existing(storage: Storage, spec: OutputSpec) -> Existing | None:
    """None if the output holds nothing. Refuses what the options do not allow."""
    options, url = spec.options, storage.url
    if (manifest := read_manifest(storage)) is None:
        _require_empty(storage)
        return None
    ledger = Ledger(storage, manifest.run)
    is_complete = ledger.is_complete()
    if options.overwrite:
        return Existing(manifest, is_complete, is_resumed=False)
    if ledger.is_discarded():
        raise Refused(f"{url} was being deleted when its run stopped: start anew with --overwrite.")
    # With no task there is no parcel either, and a resume can commit again.
    if ledger.has_lost_root() and any(map(len, stages_of(manifest))):
        raise Refused(
            f"{url} was complete and has lost its {ROOT}, which a resume cannot rebuild: restore "
            "it, or start anew with --overwrite."
        )
    if differs := difference(spec, manifest):
        raise Refused(
            f"{url} holds another conversion: {differs}. Replace it with --overwrite, or choose "
            "another output."
        )
    if options.resume and not spec.source.resumable:
        raise Refused(
            "This lazy object has no deterministic token, so a resume cannot tell that it is the "
            "same: start anew with --overwrite, or save it and convert the file."
        )
    if options.resume:
        return Existing(manifest, is_complete, is_resumed=True)
    if is_complete:
        raise Refused(
            f"{url} already holds this pyramid, complete: replace it with --overwrite, or accept "
            "it with --resume."
        )
    raise Refused(
        f"{url} holds an unfinished run of this conversion: finish it with --resume, or start "
        "anew with --overwrite."
    )


def _require_empty(storage: Storage) -> None:
    foreign = (e.key for e in storage.scan() if not e.key.startswith(f"{TEMPORARY}/"))
    key = next(foreign, None)
    if key == MANIFEST:
        raise started_twice(storage)
    if key is not None:
        raise Refused(
            f"{storage.url} holds data that is no run of terrazarr-serverless (such as {key}), and "
            "is never overwritten: choose another output, or remove it yourself."
        )
    if not storage.remote and storage.stat(""):
        raise Refused(f"{storage.url} is a file: give a folder that is new or empty.")


def started_twice(storage: Storage) -> Refused:
    return Refused(
        f"Another run has just started on {storage.url}: let it finish, or choose another output."
    )


def digest_of(plan: Plan, grid: Stage, number: int) -> int:
    """The digest of the source objects under a task, by today's listing."""
    task = grid.task(number)
    return (
        int(plan.occupancies[task.part_index].digests.flat[task.cell]) if task.reads_source else 0
    )


def pending_tasks(ledger: Ledger, plan: Plan, grid: Stage) -> np.ndarray:
    """For each of a map's numbers, whether its task is still to do."""
    pending = grid.wanted.copy()
    for number, digest in ledger.records(grid.name, grid.numbers):
        if digest != digest_of(plan, grid, number):
            raise Refused(
                f"The source has changed under {grid.task(number)}, which is finished. Start anew "
                "with --overwrite."
            )
        pending[number] = False
    return pending
