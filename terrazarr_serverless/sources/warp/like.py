"""The grid that --like names."""

from __future__ import annotations

import io
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...errors import Refused, one_line
from ...model import limits
from ...model.grid import Grid
from ...model.source import Source
from ...options import Options
from ...storage import Location, Meter, Storage
from ...storage.file import RangeFile
from . import crs as crs_of

_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_NETCDF = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")


def with_grid(options: Options, describe: Callable[[str, Options], Source]) -> Options:
    """The options, with the grid of --like in place of its path."""
    return replace(options, like=grid_like(options, describe))


def grid_like(options: Options, describe: Any = None) -> Grid:
    """North-up, as the pyramid of that raster would be."""
    if isinstance(options.like, Grid):
        return options.like
    assert options.like
    grids = set(_grids(_location(options)))
    if len(grids) != 1:
        raise Refused(f"--like {options.like} has {len(grids)} grids: name one group or level.")
    (grid,) = grids
    if grid.crs is None or grid.transform is None:
        raise Refused(f"--like {options.like} has no CRS or no transform: name another raster.")
    a, b, c, d, e, f = map(float, crs_of.checked_transform(grid.transform, options.like))
    if not (b or d):
        a, c, e, f = abs(a), min(c, c + a * grid.width), -abs(e), max(f, f + e * grid.height)
    return Grid(grid.height, grid.width, (a, b, c, d, e, f), grid.crs)


def _location(options: Options) -> Location:
    return Location.parse(str(options.like), options.storage_options("input"))


def _grids(location: Location) -> list[Grid]:
    meter, plain = Meter(), Options()
    storage = location.open(meter)
    describe: Any
    if entry := storage.stat(""):
        head = storage.read("", 0, 4)
        if head in _TIFF:
            return [_of_tiff(storage, entry.size)]
        if head not in _NETCDF:
            raise Refused(f"--like {location.url} is no GeoTIFF, NetCDF file or zarr store.")
        from ..netcdf.describe import describe
    elif grid := _of_pyramid(storage):
        return [grid]
    elif any(storage.each(storage.stat, ("zarr.json", ".zgroup"))):
        from ..zarr.describe import describe
    else:
        raise Refused(
            f"--like {location.url} is no raster and no finished pyramid: check the path."
        )
    from ..cf.describe import describe as interpret

    groups = describe(location, plain, meter, interpret).groups
    return [group.grid for group in groups if group.rasters]


def _of_pyramid(storage: Storage) -> Grid | None:
    """The root of a pyramid states the grid of level 0, and each level its own."""
    try:
        text = storage.read_if_present("zarr.json", 0, limits.METADATA_BYTES)
        attrs = json.loads(text or "{}")["attributes"]
        height, width = attrs["spatial:shape"]
        crs = attrs.get("proj:wkt2") or attrs.get("proj:code")
        return Grid(height, width, tuple(attrs["spatial:transform"][:6]), crs)
    except (KeyError, TypeError, ValueError):
        return None


def _of_tiff(storage: Storage, size: int) -> Grid:
    import rasterio

    def opener(name: str, mode: str = "rb") -> Any:
        if name != "like.tif":
            raise FileNotFoundError(name)
        return io.BufferedReader(RangeFile(storage, "", size), 2**16)

    try:
        with rasterio.open("like.tif", driver="GTiff", opener=opener) as tiff:
            crs = tiff.crs.to_wkt(version="WKT2_2019") if tiff.crs else None
            return Grid(tiff.height, tiff.width, tiff.transform[:6], crs)
    except rasterio.RasterioIOError as error:
        raise Refused(f"--like {storage.url} cannot be read ({one_line(error)}).") from None
