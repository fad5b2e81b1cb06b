"""Join monthly NetCDF files along time, then append one: python examples/monthly_files.py FOLDER

The same from a shell, each month:
terrazarr-serverless run --input months --output temperature.zarr --update
"""

import calendar
import sys
from pathlib import Path

import numpy as np
import xarray as xr

from terrazarr_serverless import to_geozarr

folder = Path(sys.argv[1])
(folder / "months").mkdir(parents=True, exist_ok=True)
lat, lon = 89.75 - np.arange(360) / 2, np.arange(720) / 2 - 179.75


def publish(month: int) -> None:
    """Each file counts time from its own month, and the names do not sort by date."""
    sun = -23.4 * np.cos(2 * np.pi * month / 12)
    kelvin = 240 + 60 * np.cos(np.radians(lat - sun))[:, None] + 3 * np.sin(np.radians(3 * lon))
    coords = {
        "time": ("time", [14], {"units": f"days since 2024-{month:02}-01"}),
        "lat": ("lat", lat, {"units": "degrees_north"}),
        "lon": ("lon", lon, {"units": "degrees_east"}),
    }
    tas = ("time", "lat", "lon"), kelvin[None].astype("float32"), {"units": "K"}
    xr.Dataset({"tas": tas}, coords).to_netcdf(folder / f"months/{calendar.month_abbr[month]}.nc")


for months in (range(1, 7), [7]):
    for month in months:
        publish(month)
    tree = to_geozarr(folder / "months", folder / "temperature.zarr", update=True)
    print(*tree["0"]["time"].dt.strftime("%Y-%m-%d").values)
