"""Which of an array's objects exist: a bit each in the driver, and a hint for each task."""

from __future__ import annotations

import base64
import itertools
import zlib
from collections.abc import Sequence
from typing import Any

from ...model.grid import Tiling, ceil_div
from .chunk_format import Position

_PAGE = 4096


def _covering(objects: Tiling, spans: Sequence[range]) -> list[list[int]]:
    steps = zip(spans, objects.step, strict=True)
    return [[span.start // step, ceil_div(span.stop, step)] for span, step in steps]


def all_present(objects: Tiling, spans: Sequence[range]) -> dict[str, Any]:
    """The hint that every object under these pixels exists."""
    return {"objects": _covering(objects, spans)}


class Presence:
    """Bits in pages, so that empty space takes no memory."""

    def __init__(self, objects: Tiling) -> None:
        self._objects = objects
        self._pages: dict[int, int] = {}

    def add(self, number: int) -> None:
        page, bit = divmod(number, _PAGE)
        self._pages[page] = self._pages.get(page, 0) | 1 << bit

    def read_plan(self, spans: Sequence[range]) -> dict[str, Any]:
        """The objects under these pixels, with a row of bits for each run along the last axis."""
        read_plan = all_present(self._objects, spans)
        *outer, (first, stop) = read_plan["objects"]
        count = stop - first
        rows = [
            self._run(self._objects.number((*position, first)), count)
            for position in itertools.product(*itertools.starmap(range, outer))
        ]
        if any(row.bit_count() < count for row in rows):
            packed = b"".join(row.to_bytes(ceil_div(count, 8), "little") for row in rows)
            read_plan["bits"] = base64.b64encode(zlib.compress(packed)).decode()
        return read_plan

    def _run(self, start: int, count: int) -> int:
        first, skip = divmod(start, _PAGE)
        pages = range(ceil_div(skip + count, _PAGE))
        bits = sum(self._pages.get(first + n, 0) << n * _PAGE for n in pages)
        return bits >> skip & (1 << count) - 1


class Listed:
    """What a task's read plans say."""

    def __init__(self, read_plans: Sequence[Any]) -> None:
        self._regions = [
            (
                read_plan["objects"],
                "bits" in read_plan and zlib.decompress(base64.b64decode(read_plan["bits"])),
            )
            for read_plan in read_plans
            if read_plan
        ]

    def exists(self, position: Position) -> bool | None:
        """None where there was no listing."""
        for spans, bits in self._regions:
            if not all(a <= at < b for at, (a, b) in zip(position, spans, strict=True)):
                continue
            if not bits:
                return True
            row = 0
            for at, (start, stop) in zip(position[:-1], spans, strict=False):
                row = row * (stop - start) + at - start
            first, stop = spans[-1]
            byte, bit = divmod(position[-1] - first, 8)
            return bool(bits[row * ceil_div(stop - first, 8) + byte] >> bit & 1)
        return None
