"""Tell what kind of source an input is, by its content, and have it described."""

from __future__ import annotations

import os
from typing import Any

from ..errors import Fault, Refused
from ..model.source import Source
from ..options import Options
from ..storage import Location, Meter, Storage
from .cf import describe as cf
from .cf.model import Interpreter

_NETCDF = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")
_ZARR = ("zarr.json", ".zgroup", ".zarray")


def describe(
    data: Any, options: Options, meter: Meter | None = None, interpret: Interpreter = cf.describe
) -> Source:
    """Read the metadata of a path, a URL or an xarray object, and none of its pixels."""
    try:
        return _describe(data, options, meter or Meter(), interpret)
    except Fault as fault:
        raise Refused(str(fault)) from fault


def _describe(data: Any, options: Options, meter: Meter, interpret: Interpreter) -> Source:
    if not isinstance(data, str | os.PathLike):
        from .xarray.describe import describe as describe_object

        return describe_object(data, options, interpret)
    location = Location.parse(data, options.storage_options("input"))
    storage = location.open(meter)
    # A reader who may list only a prefix is denied its bare name, so the folder is tried first.
    if _is_zarr(storage):
        from .zarr.describe import describe as describe_zarr

        return describe_zarr(location, options, meter, interpret)
    if storage.stat("") and storage.read("", 0, 4) in _NETCDF:
        from .netcdf.describe import describe as describe_netcdf

        return describe_netcdf(location, options, meter, interpret)
    if options.resolution:
        raise Refused(f"{location.url} is no zarr store, which points must be: check the path.")
    from .geotiff.describe import describe as describe_geotiffs

    return describe_geotiffs(location, options, meter)


def _is_zarr(storage: Storage) -> bool:
    try:
        return any(storage.each(storage.stat, _ZARR))
    except Fault:
        # One who may read only a file is denied the names below it.
        if storage.stat(""):
            return False
        raise
