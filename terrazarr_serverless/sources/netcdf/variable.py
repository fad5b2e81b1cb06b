"""What both families of NetCDF say of a variable, as a CF array."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...model import jsonio
from ...model.grid import Box
from ...model.source import Stored, Whole
from ...storage import Entry, Location, Storage
from ..cf import axes
from ..cf.model import Array, Backing
from .plain import Plain


@dataclass(frozen=True)
class NetcdfFile:
    location: Location
    storage: Storage
    entry: Entry

    def backing(
        self,
        order: axes.Order,
        shape: tuple[int, ...],
        dtype: np.dtype,
        block: tuple[int, ...],
        stored_bytes: int,
        **detail: Any,
    ) -> Backing:
        layout = axes.layout_of("netcdf", self.location, order, shape, dtype, block, **detail)
        stored = Stored(Box(0, 0, *layout.shape[-2:]), None, self.entry.stamp, stored_bytes)
        return Backing(layout, Whole(stored))

    def plain_backing(self, plain: Plain, order: axes.Order) -> Backing:
        dtype, block = np.dtype(plain.dtype), plain.block(min(order[-2:]))
        size = math.prod(plain.shape) * dtype.itemsize
        return self.backing(order, plain.shape, dtype, block, size, plain=jsonio.strict(plain))


def attribute(value: Any) -> Any:
    """NetCDF stores a single number as a list of one."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    return value.ravel()[0] if value.size == 1 else value


def with_strings(array: Array) -> Array:
    """The last dimension of an array of characters spells its strings."""
    if array.dtype != "S1" or not array.shape or not array.shape[-1]:
        return array
    dtype = np.dtype(f"S{array.shape[-1]}")
    return replace(
        array,
        dims=array.dims and array.dims[:-1],
        shape=array.shape[:-1],
        dtype=dtype,
        attrs={key: value for key, value in array.attrs.items() if key != "_Encoding"},
        load=lambda: np.ascontiguousarray(array.load()).view(dtype)[..., 0],
    )
