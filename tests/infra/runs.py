"""What the tests of both container backends do with one."""

import contextlib
import json
import time

import numpy as np
import xarray as xr
import yaml

from terrazarr_serverless.executors import compat, open_backend
from terrazarr_serverless.options import Options
from terrazarr_serverless.worker.probe import probe
from tests.harness import cli, convert, store_bytes

LAYOUT = {"chunk_size": 32, "shard_size": 64, "window_shards": 2}


def opened(config, **options):
    return contextlib.closing(open_backend(Options(config=config, **options)))


def submit(executor, calls, padding=0):
    """A job, made as the scheduler makes one."""
    arguments = [([" " * padding] if padding else [],) for _ in range(calls)]
    return compat.submit(executor, probe, arguments, 60)


def errors_of(executor, futures):
    """Each call's exception or None, well before any call's deadline."""
    deadline = time.monotonic() + 120
    while not all(map(compat.has_ended, futures)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return [compat.answer(executor, future).error for future in futures]


def write_sparse(path):
    """A zarr of 2 by 2 windows. Two of them hold data, and most chunks are absent."""
    values = np.full((250, 250), np.nan, "float32")
    noise = np.random.default_rng(0).normal(size=values.shape)
    for patch in (np.s_[10:50, 70:100], np.s_[200:250, 190:210]):
        values[patch] = noise[patch]
    centres = 5 + 10 * np.arange(250.0)
    coordinates = {"y": 52e5 - centres, "x": 5e5 + centres}
    dataset = xr.Dataset({"height": (("y", "x"), values)}, coordinates)
    dataset.to_zarr(path, encoding={"height": {"chunks": (32, 32)}}, consolidated=False)
    return path


def assert_converts(server, config, source, output, folder):
    """Convert a sparse raster from S3 to S3 with the command, and compare with a local run."""
    local = write_sparse(folder / "in.zarr")
    server.put(local, source)
    (folder / "lithops.yaml").write_text(yaml.safe_dump(config))
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in LAYOUT.items()]
    places = "--input", source, "--output", output, "--config", str(folder / "lithops.yaml")
    done = cli("run", *places, *flags, "--crs=EPSG:32632", "--min-valid=0", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["tasks_run"] >= 2
    convert(str(local), str(folder / "local.zarr"), crs="EPSG:32632", min_valid=0, **LAYOUT)
    expected = store_bytes(folder / "local.zarr")
    assert len(expected) > 4
    assert store_bytes(server.get(output, folder / "remote.zarr")) == expected
