"""A group with x and y along a dimension of points, as a source."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ..errors import Refused
from ..model import jsonio, limits
from ..model.grid import Grid
from ..model.rule import nodata_in
from ..model.source import Group, Layout, Raster, Source
from ..options import Options, flag_of
from ..sources.cf import crs, values
from ..sources.cf.describe import checked
from ..sources.cf.model import Array, Node
from .cloud import Cloud, Packing, Ruler
from .extent import Extent

_NAMES = (("x", "y"), ("X", "Y"), ("lon", "lat"), ("longitude", "latitude"))
_BATCH_POINTS, _BATCH_BYTES, _BATCH_CHANNELS = 2**20, 32 * 2**20, 32
_BUCKET_SIDE = 1024


def describe(name: str, found: Iterable[Node], options: Options) -> Source:
    root = checked(name, found)[""]
    for option in ("dims", "groups", "stack"):
        if getattr(options, option):
            raise Refused(f"{flag_of(option)} does not apply to points: leave it out.")
    if others := set(options.method.values()) - {"first", "mean"}:
        raise Refused(f"Points cannot be gridded by {others.pop()}: use --method first or mean.")
    x, y = _positions(name, root)
    (dim,) = x.axes
    arrays = _variables(name, root, x, y, options)
    as_stored = replace(options, nodata=None)
    east, north = (values.column(array, dim, as_stored) for array in (x, y))
    assert options.resolution is not None
    packings = _packing(east), _packing(north)
    ruler = Ruler(options.resolution, *packings, options.wrap_longitude, options.bbox)
    notices: list[str] = []
    stated = None if options.crs else _stated_crs(root, arrays[0], x, y, notices)
    block = max(east.layout.block[-1], north.layout.block[-1])
    extent = Extent(name, x, y, ruler, block * max(_BATCH_POINTS // block, 1))
    own_crs = None if options.crs else crs.settled(stated, (y, x), extent.reach, notices)
    if options.crs != "none":
        _check_units(name, x, options.crs or stated, max(extent.reach))
    if extent.unplaced:
        notices.append(
            f"{extent.unplaced} of the {x.shape[0]} points have no finite position, and are left "
            "out of the pyramid and its statistics."
        )
    columns = [values.column(array, dim, options) for array in arrays]
    rasters = tuple(_raster((east, north, column), ruler, extent, options) for column in columns)
    (top, left), size = extent.origin, options.resolution
    grid = Grid(*extent.size, (size, 0.0, left * size, 0.0, -size, -top * size + 0.0), own_crs)
    used = {axis for raster in rasters for axis in raster.channel_dims}
    carried = tuple(
        values.carried(array, {}, coordinate=array.coordinate or bool(array.axes))
        for array in root.arrays.values()
        if array.dims is not None and set(array.axes) <= used and not crs.is_mapping(array)
    )
    about = {"count": extent.placed, "unplaced": extent.unplaced, "resolution": size}
    attrs = values.lasting(root.attrs) | {"terrazarr:points": about}
    # Points have other defaults, and what concerns single points has been applied.
    overrides = {
        "method": {"": "first", **options.method},
        "min_valid": options.min_valid or 0,
        "nodata": None,
        "bbox": None,
        "wrap_longitude": False,
    }
    groups = (Group("", grid, rasters, carried, attrs),)
    return Source(name, groups, notices=tuple(notices), overrides=overrides)


def _positions(name: str, root: Node) -> tuple[Array, Array]:
    for pair in _NAMES:
        x, y = map(root.arrays.get, pair)
        if x and y and len(x.axes) == 1 and (x.axes, x.shape) == (y.axes, y.shape):
            if x.part is None:
                raise Refused(
                    f"{name} is no zarr store: open it with xarray, and pass the Dataset."
                )
            if x.dtype.kind in "iuf" and y.dtype.kind in "iuf" and x.shape[0]:
                return x, y
    raise Refused(
        f"{name} has no numbers x and y along one named dimension of points: add them, or convert "
        "a raster with `run`."
    )


def _variables(name: str, root: Node, x: Array, y: Array, options: Options) -> list[Array]:
    (dim,) = x.axes
    found = {a.name: a for a in root.arrays.values() if dim in a.axes and a not in (x, y)}
    for wanted in options.variables or ():
        if wanted not in found:
            listed = ", ".join(list(found)[:20])
            raise Refused(f"{name} has no variable {wanted!r} over its points: use {listed}.")
    labels = " ".join(array.text("coordinates") for array in found.values()).split()
    arrays = [found[wanted] for wanted in dict.fromkeys(options.variables or ())] or [
        array for array in found.values() if not (array.coordinate or array.name in (dim, *labels))
    ]
    if not arrays:
        raise Refused(
            f"{name} has no variable over its points: add one, or name it in --variables."
        )
    for array in arrays:
        if array.shape[array.axes.index(dim)] != x.shape[0]:
            raise Refused(f"{array.name!r} has another number of points than x: repair {name}.")
    return arrays


def _stated_crs(root: Node, array: Array, x: Array, y: Array, notices: list[str]) -> str | None:
    mapping = crs.named_mapping(array, root.arrays, (x.name, y.name))
    mapping = mapping or crs.default_mapping(root.arrays)
    stated = crs.of_mapping(mapping, x, notices) if mapping else None
    return stated or crs.of_attrs(array.attrs) or crs.of_attrs(root.attrs)


def _check_units(name: str, x: Array, found: str | None, reach: float) -> None:
    """Cells are measured in the positions as they are, so those must be in the CRS's unit."""
    factor = crs.unit_factor(x, found, None)
    if factor != 1 and not crs.is_off_the_map(reach * factor):
        raise Refused(
            f"{x.name!r} of {name} is in {x.text('units')}, and its CRS is not: "
            "convert x and y, or give a --crs in their unit."
        )


def _nodata(column: Raster, options: Options | None = None) -> tuple[str, ...]:
    (variable,) = column.variables
    given = options.nodata if options else None
    return nodata_in(np.dtype(column.layout.dtype), variable.name, variable.nodata, given)


def _packing(column: Raster) -> Packing:
    attrs = column.variables[0].attrs
    scale, offset = attrs.get("scale_factor", 1), attrs.get("add_offset", 0)
    return Packing(_nodata(column), float(scale), float(offset))


def _raster(
    columns: tuple[Raster, Raster, Raster], ruler: Ruler, extent: Extent, options: Options
) -> Raster:
    column = columns[2]
    bucket = options.shard_size
    while bucket > max(_BUCKET_SIDE, options.chunk_size):
        bucket //= 2
    x, y, own = (each.layout.bare() for each in columns)
    nodata, batch = _nodata(column, options), _batch(x, y, own)
    cloud = Cloud(
        (x, y, own), nodata, ruler, extent.origin, extent.size, extent.placed, batch, bucket
    )
    if len(cloud.batches) > limits.TASKS:
        raise Refused(f"{column.variables[0].name} is too large for one run: convert a part of it.")
    channels = own.shape[:-2]
    dtype = own.dtype if np.dtype(own.dtype).kind in "fc" else "float32"
    block = (*(1 for _ in channels), bucket, bucket)
    # What the cells hold depends on all of this, so it belongs to the source's fingerprint.
    detail = {"print": jsonio.fingerprint([nodata, ruler, own.dtype, own.shape])}
    layout = Layout("points", None, (*channels, *extent.size), dtype, block, detail=detail)
    variable = replace(column.variables[0], nodata=(), kind="continuous")
    empty = complex(math.nan, math.nan) if np.dtype(dtype).kind == "c" else math.nan
    prepass = {"name": "bucket", **jsonio.strict(cloud)}
    return Raster(layout, column.channel_dims, (variable,), extent, empty, None, prepass, columns)


def _batch(x: Layout, y: Layout, own: Layout) -> tuple[int, ...]:
    """Whole blocks of the variable, over enough channels to be worth reading x and y for."""
    channels = list(map(min, own.block[:-2], own.shape))
    if channels:
        room = max(_BATCH_CHANNELS // math.prod(channels), 1)
        channels[-1] = min(channels[-1] * room, own.shape[-3])
    point_bytes = math.prod(channels) * np.dtype(own.dtype).itemsize
    step = max(layout.block[-1] for layout in (x, y, own))
    if step * point_bytes > 4 * _BATCH_BYTES:
        step = own.block[-1]
    most = min(_BATCH_POINTS, _BATCH_BYTES // point_bytes)
    return *channels, min(step * max(most // step, 1), own.shape[-1])
