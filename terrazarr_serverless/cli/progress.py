"""Progress on stderr: bars on a terminal, and a line now and then in a log."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from .common import counted, say

Show = Callable[..., None]
"""Takes a step's title, how much of it is done, its total, and maybe the pixels done."""
_LINE_SECONDS = 10


def _pixel_text(pixels: int) -> str:
    return f"{pixels / 1e6:,.{0 if pixels >= 1e7 else 2}f} million pixels" if pixels else ""


@contextlib.contextmanager
def progress(unit: str = "tasks") -> Iterator[Show]:
    if not sys.stderr.isatty():
        yield _Lines(unit)
        return
    from rich import progress as bars
    from rich.console import Console

    counts = bars.MofNCompleteColumn(), unit, "{task.fields[pixels]}"
    columns = ("{task.description}", bars.BarColumn(), *counts)
    time_left = bars.TimeRemainingColumn(elapsed_when_finished=True)
    display = bars.Progress(
        *columns, time_left, console=Console(stderr=True), redirect_stdout=False
    )
    rows: dict[str, Any] = {}

    def show(name: str, done: int, total: int, pixels: int = 0) -> None:
        if name not in rows:
            rows[name] = display.add_task(name, total=total, completed=done, pixels="")
        display.update(rows[name], completed=done, pixels=_pixel_text(pixels))

    with display:
        yield show


class _Lines:
    def __init__(self, unit: str) -> None:
        self._unit, self._name = unit, ""
        self._began = self._said = 0.0
        self._before = 0

    def __call__(self, name: str, done: int, total: int, pixels: int = 0) -> None:
        now = time.monotonic()
        if name != self._name:
            self._name, self._began, self._said, self._before = name, now, now, done
        elif done == total or now - self._said >= _LINE_SECONDS:
            self._said = now
            rate = (done - self._before) / max(now - self._began, 1e-6)
            left = f"about {(total - done) / rate:.0f} s left" if done < total else ""
            count = f"{done:,} of {counted(total, self._unit.removesuffix('s'))}"
            say(f"{name}: {', '.join(filter(None, (count, _pixel_text(pixels), left)))}", err=True)
