"""Small pyramids to look at: ours, and ones laid out as other tools write them."""

import numpy as np
import rasterio
import xarray as xr
import zarr
from affine import Affine

from terrazarr_serverless.inspect.opening import open_pyramids
from terrazarr_serverless.storage import Location
from tests.harness import convert

WEST, NORTH, PIXEL = 300_000.0, 5_000_000.0, 10.0
TRANSFORM = Affine(PIXEL, 0, WEST, 0, -PIXEL, NORTH)
SMALL = {"chunk_size": 16, "shard_size": 64}


def centre(row, col, level=0):
    """The map position of a cell."""
    return WEST + (col + 0.5) * PIXEL * 2**level, NORTH - (row + 0.5) * PIXEL * 2**level


def dataset(variables, **coords):
    """`variables` as xarray takes them, on the grid that `centre` describes."""
    data = xr.Dataset(variables, coords)
    x, y = centre(np.arange(data.sizes["y"]), np.arange(data.sizes["x"]))
    return data.assign_coords(x=x, y=y)


def pyramid(path, data, **options):
    convert(data, str(path), **{**SMALL, "crs": "EPSG:32632", **options})
    return path


def from_geotiff(path, values, *, edit=None, options=None, **profile):
    count, height, width = values.shape
    profile = {"crs": "EPSG:32632", "transform": TRANSFORM, "dtype": values.dtype, **profile}
    source = path.with_suffix(".tif")
    with rasterio.open(source, "w", "GTiff", width, height, count, **profile) as file:
        file.write(values)
        if edit:
            edit(file)
    return pyramid(path, str(source), **(options or {}))


def opened(path, name="data"):
    return open_pyramids(Location.parse(path))[0].variables[name]


def stored(path, key):
    """An array as zarr-python alone reads it."""
    return zarr.open_array(str(path), path=key, mode="r")[...]


def foreign(path, levels, attrs, group="", zarr_format=3):
    """A store written by xarray: `levels` maps each asset to its Dataset."""
    common = {"zarr_format": zarr_format, "consolidated": False, "mode": "a"}
    for asset, data in levels.items():
        data.to_zarr(path, group=f"{group}/{asset}".removesuffix("."), **common)
    zarr.open_group(path, path=group, zarr_format=zarr_format).attrs.update(attrs)
    return path


def entry(asset, factor, **more):
    """A layout entry for a level `factor` times as coarse as `TRANSFORM`."""
    transform = [PIXEL * factor, 0, WEST, 0, -PIXEL * factor, NORTH]
    return {"asset": asset, "spatial:transform": transform, **more}
