"""Read regions of a NetCDF variable."""

from __future__ import annotations

from typing import Any

from ...model import jsonio
from ...model.grid import Box, Channels
from ...model.source import Layout, Pixels, Reader
from ...storage import Meter, Storage
from ...storage.file import RangeFile
from ..cf import axes
from .plain import Plain


class PlainReader:
    def __init__(self, layout: Layout, storage: Storage) -> None:
        self._layout, self._storage = layout, storage
        self._plain = jsonio.load(Plain, layout.detail["plain"])

    def read(self, channels: Channels, box: Box) -> Pixels:
        order = self._layout.detail["order"]
        values = self._plain.read(self._storage, axes.region(channels, box, order), min(order[-2:]))
        return axes.pixels(values, self._layout)

    def close(self) -> None:
        """Nothing stays open between reads."""


class ChunkedReader:
    def __init__(self, layout: Layout, storage: Storage) -> None:
        from . import hdf5

        self._layout, self._url = layout, storage.url
        with hdf5.faults(self._url):
            self._file = hdf5.open_file(RangeFile(storage, "", layout.detail["size"]))
            self._dataset = self._file[layout.detail["path"]]

    def read(self, channels: Channels, box: Box) -> Pixels:
        from . import hdf5

        spans = axes.region(channels, box, self._layout.detail["order"])
        with hdf5.faults(self._url):
            return axes.pixels(hdf5.read(self._dataset, spans), self._layout)

    def close(self) -> None:
        self._file.close()


def open_reader(layout: Layout, read_plans: list[Any], meter: Meter) -> Reader:
    assert layout.location is not None
    kind = PlainReader if "plain" in layout.detail else ChunkedReader
    return kind(layout, layout.location.open(meter))
