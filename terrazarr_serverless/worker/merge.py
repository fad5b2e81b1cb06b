"""A task of a follow-up map: joins its children's parcels, and reduces their states further."""

from __future__ import annotations

import contextlib

import numpy as np

from ..ledger.parcel import Parcel
from ..model.keys import Written
from ..plan.memory import parcel_bytes
from ..plan.stages import Task
from ..plan.task_grid import FAN_IN
from .context import Context
from .plane import workshop


def merge_parcels(context: Context) -> list[Written]:
    ledger, windows, storing = context.ledger, context.task.part.windows, context.storing
    below = int(context.task.map.name) - 1
    state_level = (context.task.side // FAN_IN // storing.chunk).bit_length()
    children = context.task.children()

    def read(child: Task) -> Parcel:
        return Parcel(ledger.storage, ledger.parcel_key(child.map.name, child.number))

    size = parcel_bytes(context.layer, windows, storing, below)
    parcels = context.read_ahead(read, children, size, ledger.storage.remote)
    with workshop(context) as shop, contextlib.closing(parcels):
        for child, parcel in zip(children, parcels, strict=True):
            for index, level, row, col, encoded in parcel.chunks():
                shop.planes[index].add_encoded(level, row, col, encoded)
            _, box = child.region
            corner = box.top >> state_level, box.left >> state_level
            for plane, summary in zip(shop.planes, parcel.summaries(), strict=True):
                plane.tally.merge(summary.moments, map(np.copy, summary.sample))
                plane.fold.with_data += summary.with_data
                plane.fold.blanked += summary.blanked
                if summary.state:
                    plane.fold.place(state_level, *corner, summary.state)
    return shop.written
