"""Compute regions of a lazy array."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np

from ...errors import Fault, Transient, one_line
from ...model.grid import Box, Channels
from ...model.source import Layout, Pixels
from ...storage import Location, Meter
from ..cf import axes


class LazyReader:
    def __init__(self, layout: Layout, read_plans: list[Any], meter: Meter) -> None:
        assert layout.location is not None
        self._layout = layout
        private = next(filter(None, read_plans), None)
        place = Location(private) if private else layout.location.child(layout.detail["key"])
        pickled = place.open(meter).read("")
        try:
            self._variable = pickle.loads(pickled)
        except (ImportError, AttributeError, OSError) as error:
            raise Fault(
                f"The lazy variable {layout.detail['name']!r} cannot be rebuilt in a worker "
                f"({one_line(error)}): give workers its modules and files, or call .load() first."
            ) from error

    def read(self, channels: Channels, box: Box) -> Pixels:
        part = self._variable[axes.slices(axes.region(channels, box, self._layout.detail["order"]))]
        try:
            values = (part.compute(scheduler="synchronous") if part.chunks else part).to_numpy()
        except Fault:
            raise
        except Exception as error:
            # The user's own code runs here, and may raise anything.
            kind = Transient if isinstance(error, ConnectionError | TimeoutError) else Fault
            raise kind(
                f"Computing {self._layout.detail['name']!r} at {box} failed "
                f"({type(error).__name__}: {one_line(error)}): mend it or its files."
            ) from error
        if not _holds(self._variable.dtype, values):
            raise Fault(
                f"{self._layout.detail['name']!r} claims the dtype {self._variable.dtype} and "
                f"computes {values.dtype}: declare the right one, or use .astype()."
            )
        return axes.pixels(values.astype(self._variable.dtype, copy=False), self._layout)

    def close(self) -> None:
        """xarray closes its files when the variable goes."""


def _holds(dtype: np.dtype, values: np.ndarray) -> bool:
    """Floats may be rounded to the dtype that was declared, but integers must not wrap."""
    if not np.can_cast(values.dtype, dtype, "same_kind"):
        return False
    if dtype.kind not in "iu" or np.can_cast(values.dtype, dtype):
        return True
    return np.array_equal(values.astype(dtype), values)


def open_reader(layout: Layout, read_plans: list[Any], meter: Meter) -> LazyReader:
    return LazyReader(layout, read_plans, meter)
