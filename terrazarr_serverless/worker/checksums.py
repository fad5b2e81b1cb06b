"""The task of `verify --deep`: reads objects of a pyramid, and checks them against the ledger."""

from __future__ import annotations

from typing import Any

import google_crc32c

from ..model import jsonio
from ..model.keys import Written
from ..storage import Location
from .protocol import Outcome, reported, stopwatch

_READ_BYTES = 16 * 2**20


def check_objects(call: dict[str, Any]) -> dict[str, Any]:
    """Finds the keys among call["objects"] whose bytes are not those that were written."""
    return reported(_check, call)


def _check(call: dict[str, Any]) -> Outcome:
    spent = stopwatch()
    storage = jsonio.load(Location, call["output"]).open()
    objects = [Written(*item) for item in call["objects"]]

    def is_intact(item: Written) -> bool:
        checksum = 0
        for start in range(0, item.size, _READ_BYTES):
            piece = storage.read_if_present(item.key, start, start + _READ_BYTES) or b""
            checksum = google_crc32c.extend(checksum, piece)
        return checksum == item.crc32c

    intact = storage.each(is_intact, objects)
    damaged = [item.key for item, good in zip(objects, intact, strict=True) if not good]
    return Outcome({**storage.meter.counts, **spent()}, findings=damaged)
