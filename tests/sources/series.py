"""Writes small NetCDF files and zarr stores of a time series."""

import numpy as np
import xarray as xr

SMALL = {"chunk_size": 8, "shard_size": 16}


def field(steps, seed=0, height=12, width=20):
    return np.random.default_rng(seed).uniform(250, 300, (steps, height, width)).astype("float32")


def dataset(values, times, units="days since 2000-01-01", name="tas", west=0, **time_attrs):
    _, height, width = values.shape
    coords = {
        "time": ("time", np.array(times), {"units": units, **time_attrs}),
        "lat": ("lat", 49.5 - np.arange(height), {"units": "degrees_north"}),
        "lon": ("lon", west + 0.5 + np.arange(width), {"units": "degrees_east"}),
    }
    return xr.Dataset({name: (("time", "lat", "lon"), values, {"units": "K"})}, coords)


def save(data, path, **encoding):
    path.parent.mkdir(parents=True, exist_ok=True)
    encodings = {next(iter(data.data_vars)): encoding}
    if path.suffix == ".zarr":
        data.to_zarr(path, encoding=encodings, consolidated=False, mode="w")
    else:
        data.to_netcdf(path, encoding=encodings, engine="netcdf4")
    return path


def opened(path, **more):
    return xr.open_zarr(path, group="0", consolidated=False, chunks=None, **more)


def days(path):
    return opened(path)["time"].dt.strftime("%Y-%m-%d").values.tolist()
