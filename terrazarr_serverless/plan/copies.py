"""Cuts the copying of a base into calls, each of which ends well within a worker's time limit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..model.keys import Written
from ..storage.base import REQUEST_THREADS
from .capacity import Capacity

_BYTES_PER_SECOND = 200e6
"""Assumed of one worker's server-side copies, which it waits for."""
_ROUND_SECONDS = 0.1
"""Assumed of a check of the turn and of the requests that then go side by side."""
_CALL_SECONDS, _CONTAINER_SECONDS = 30.0, 300.0
_MARGIN = 10
"""A call still ends in time if the store is this much slower than assumed."""


def copy_seconds(objects: float, size: float) -> float:
    """What a worker takes to copy so many objects, of `size` bytes in all."""
    return objects * _ROUND_SECONDS / REQUEST_THREADS + size / _BYTES_PER_SECOND


def call_seconds(capacity: Capacity) -> float:
    """The most `copy_seconds` of one call. A container's start is billed, so it gets more."""
    wanted = _CONTAINER_SECONDS if capacity.starts_containers else _CALL_SECONDS
    return min(wanted, capacity.seconds / _MARGIN)


def calls_of(objects: Iterable[Written], capacity: Capacity) -> Iterator[list[str]]:
    """The keys of each call. An object that is too large for any call has one to itself."""
    keys: list[str] = []
    size, most = 0, call_seconds(capacity)
    for item in objects:
        if keys and copy_seconds(len(keys) + 1, size + item.size) > most:
            yield keys
            keys, size = [], 0
        keys.append(item.key)
        size += item.size
    if keys:
        yield keys
