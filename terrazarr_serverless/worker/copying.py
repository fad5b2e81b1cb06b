"""The task of `--base`: copies what finished tasks left in an earlier edition."""

from __future__ import annotations

from typing import Any

from ..ledger.ledger import Ledger, LedgerId
from ..model import jsonio
from ..storage import Location
from .protocol import Outcome, reported, stopwatch


def copy_tasks(call: dict[str, Any]) -> dict[str, Any]:
    """call["records"] has stage, task, digest, and whether the task has summaries."""
    return reported(_copy, call)


def _copy(call: dict[str, Any]) -> Outcome:
    spent, identity = stopwatch(), jsonio.load(LedgerId, call["ledger"])
    storage = jsonio.load(Location, call["output"]).open()
    storage.fence = identity.turn
    new = Ledger(storage, identity)
    old = Ledger(jsonio.load(Location, call["base"]).open(storage.meter), identity)

    def keys_of(record: list[Any]) -> list[str]:
        stage, task, digest, has_summaries = record
        keys = [item.key for item in old.recorded_objects(stage, task, digest)]
        keys += [old.summary_key(stage, task)] if has_summaries else []
        return [*keys, old.record_key(stage, task, digest)]

    for keys in storage.each(keys_of, call["records"]):
        new.require_current()
        storage.each(lambda key: storage.copy_from(old.storage, key), keys)
    counts = storage.meter.counts
    return Outcome({"gets": counts["gets"], "puts": counts["puts"], **spent()})
