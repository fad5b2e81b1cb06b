"""Tiles of several chunks, and the short cuts that fully valid ones take."""

import math
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from zarr.codecs import BloscCodec

from terrazarr_serverless.plan.walk import tile_side
from tests import reference
from tests.harness import InProcess, convert, level, plan, root_attrs, store_bytes, write_zarr


def assert_equal_to_the_reference(out, values, edge="trim", channel=(), **rule):
    np.testing.assert_array_equal(level(out, 0)[channel], values, strict=True)
    for number, shape in list(enumerate(reference.level_shapes(*values.shape, 1, edge)))[1:]:
        expected = reference.overview(values, number, shape, **rule)
        np.testing.assert_array_equal(level(out, number)[channel], expected, strict=True)


@pytest.mark.parametrize(
    ("method", "nodata", "window"), [("mean", -1, 1), ("mean", None, 2), ("nearest", -1, 2)]
)
def test_tiles_between_a_chunk_and_a_shard(tmp_path, method, nodata, window):
    """Many channels make a tile small. One alone has tiles as large as its shards."""
    rng = np.random.default_rng(0)
    values = rng.integers(1, 1000, (67, 77))
    values[8:24, 8:40] = values[32:64, 32:64] = values[66, 76] = nodata or 0
    values[40:, :20][rng.random((27, 20)) < 0.7] = nodata or 0
    stack = np.full((33, *values.shape), nodata or 0)
    stack[-1] = values
    rule = {"method": method, "nodata": nodata}
    options = {"chunk_size": 8, "shard_size": 64, "edge": "pad", "min_dimension": 1, **rule}
    tiles = {}
    for name, data in {"many": stack, "one": values[None]}.items():
        chunks = (len(data), 16, 16)
        source = write_zarr(tmp_path / f"{name}.in", data, chunks=chunks, fill_value=nodata or 0)
        run = plan(source, tmp_path / name, window_shards=window, **options)
        run.run_with(InProcess())
        (part,) = run.plan.manifest.parts
        tiles[name] = tile_side(
            part.layer, part.windows, run.plan.manifest.storing, run.plan.is_roomy
        )

    assert tiles == {"many": 32, "one": 64}
    assert_equal_to_the_reference(tmp_path / "many", values, "pad", -1, **rule)
    many, one = (
        [data for key, data in sorted(store_bytes(tmp_path / name).items()) if "/data/" in key]
        for name in tiles
    )
    assert many == one
    found = root_attrs(tmp_path / "many")["terrazarr:stats"]["data"]
    expected = reference.statistics(stack, nodata)
    assert found.pop("percentiles") == pytest.approx(expected.pop("percentiles"))
    assert found == pytest.approx(expected)


def test_workers_with_little_memory_take_a_chunk_at_a_time(tmp_path):
    values = np.random.default_rng(0).normal(size=(700, 1100)).astype("float32")
    source = write_zarr(tmp_path / "in.zarr", values, chunks=(512, 512))
    roomy = plan(source, tmp_path / "roomy")
    limit = roomy.plan.task_memory_bytes - 1
    tight = plan(source, tmp_path / "tight", memory_limit=limit)
    assert (roomy.plan.is_roomy, tight.plan.is_roomy) == (True, False)
    assert tight.plan.task_memory_bytes <= limit
    assert tight.plan.manifest.parts == roomy.plan.manifest.parts
    for run in (roomy, tight):
        run.run_with(InProcess())
    assert store_bytes(tmp_path / "tight") == store_bytes(tmp_path / "roomy")


def with_ties(dtype, bases):
    """Each quarter mixes its base with the next value: two as a chessboard, two at random."""
    above = np.random.default_rng(0).integers(0, 2, (32, 32))
    above[:16, :16] = above[16:, 16:] = np.indices((16, 16)).sum(axis=0) % 2
    return np.array(bases, dtype).reshape(2, 2).repeat(16, 0).repeat(16, 1) + above.astype(dtype)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4"])
def test_ties_in_fully_valid_tiles_go_to_even(tmp_path, dtype):
    """At both ends of the dtype, where a sum has the least room for the rounding."""
    least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = with_ties(dtype, [greatest - 1, greatest - 2, least, least + 1])
    for side in (2, 4, 8, 16):
        sums = values.reshape(32 // side, side, -1, side).sum(axis=(1, 3))
        assert {side**2 // 2, 3 * side**2 // 2} <= set((sums % (2 * side**2)).flat)
    out = tmp_path / "out.zarr"
    options = {"chunk_size": 2, "shard_size": 16, "window_shards": 1, "min_dimension": 1}
    convert(write_zarr(tmp_path / "in.zarr", values), out, **options)
    assert_equal_to_the_reference(out, values)


@pytest.mark.parametrize("dtype", ["int16", "float32", "float64"])
def test_nodata_amid_the_values_of_fully_valid_tiles(tmp_path, dtype):
    """Means hit it, though no native pixel of three tiles does."""
    values = np.random.default_rng(0).choice([4, 6, 6, 3], (32, 32)).astype(dtype)
    values[20, 20] = 5
    out = tmp_path / "out.zarr"
    options = {"chunk_size": 4, "shard_size": 16, "min_dimension": 1}
    convert(write_zarr(tmp_path / "in.zarr", values), out, nodata=5, **options)
    assert_equal_to_the_reference(out, values, nodata=5)
    assert root_attrs(out)["terrazarr:stats"]["data"]["count"] == values.size - 1


@pytest.mark.parametrize("hidden", [0, 0.3])
def test_statistics_of_bytes_are_exact(tmp_path, hidden):
    """A whole tile of the brightest values, whose sums single precision would round."""
    rng = np.random.default_rng(0)
    values = rng.choice(np.array([252, 253, 255, 255], "uint8"), (512, 512))
    values[rng.random(values.shape) < hidden] = 7
    convert(write_zarr(tmp_path / "in.zarr", values), tmp_path / "out.zarr", nodata=7)

    found = root_attrs(tmp_path / "out.zarr")["terrazarr:stats"]["data"]
    valid = values[values != 7].astype("int64")
    mean = Fraction(int(valid.sum()), valid.size)
    variance = Fraction(int((valid**2).sum()), valid.size) - mean**2
    assert [found[name] for name in ("count", "min", "max")] == [valid.size, 252, 255]
    assert found["mean"] == float(mean)
    assert found["std"] == pytest.approx(math.sqrt(variance), rel=1e-15, abs=0)


def test_a_finished_block_is_freed_before_the_next_is_read(tmp_path):
    """Two blocks in one window. They compress to nothing, and nodata leaves no sample."""
    values, block = np.ones((2048, 4096), "float32"), (2048, 2048)
    source = write_zarr(tmp_path / "in.zarr", values, chunks=block, compressors=BloscCodec())
    run = plan(source, tmp_path / "out.zarr", nodata=1)
    tracemalloc.start()
    try:
        run.run_with(InProcess())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert run.tasks_total == 1
    assert peak < 1.5 * math.prod(block) * values.itemsize
