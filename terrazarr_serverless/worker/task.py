"""Runs one task of any map, and records it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..errors import Fault
from ..ledger.ledger import Ledger, read_manifest
from ..model import jsonio
from ..plan.stages import BUCKET, RETILE, Stage
from ..points.tasks import bucket_points
from ..storage import Meter
from ..version import __version__
from .context import Context
from .merge import merge_parcels
from .process import keep_freed_memory
from .protocol import Call, Outcome, reported, stopwatch
from .retile import retile_slab
from .window import fold_window


def run_task(call: dict[str, Any]) -> dict[str, Any]:
    """The function that Lithops maps. Running it again, or twice at once, changes nothing."""
    return reported(_run, call)


def _run(fields: dict[str, Any]) -> Outcome:
    spent = stopwatch()
    if fields["version"] != __version__:
        raise Fault(
            f"The worker runs terrazarr-serverless {__version__} and the driver "
            f"{fields['version']}: deploy the driver's version."
        )
    call = jsonio.load(Call, fields)
    storage = call.output.open()
    ledger = Ledger(storage, call.run)
    first_reads: list[Any] = [
        lambda: read_manifest(storage),
        lambda: ledger.has_record(call.map, call.task, call.digest),
    ]
    manifest, is_done = storage.each(lambda read: read(), first_reads)
    if manifest is None or manifest.run != call.run:
        raise ledger.replaced()
    if is_done:
        return Outcome({"gets": storage.meter.counts["gets"], **spent()})
    keep_freed_memory(all_sizes=not storage.remote)
    context = Context(call, Stage(manifest, call.map).task(call.task), ledger, Meter())
    work = {BUCKET: bucket_points, RETILE: retile_slab, "0": fold_window}.get(
        call.map, merge_parcels
    )
    try:
        with np.errstate(all="ignore", over="raise"):
            written = work(context)
    except FloatingPointError:
        raise Fault(
            "An overview's value is too large for its dtype: start anew with fewer --levels, "
            "another --method, or without --overview-dtype."
        ) from None
    source, own = context.source_meter.counts, storage.meter.counts
    usage = {
        "bytes_read": source["bytes_read"],
        "bytes_written": sum(item.size for item in written),
        "gets": source["gets"] + own["gets"],
        "puts": own["puts"] + 1,
    }
    ledger.write_record(call.map, call.task, call.digest, written, usage | spent())
    return Outcome(usage | spent())
