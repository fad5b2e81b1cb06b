"""Colour and alpha agree on every overview."""

import numpy as np
import pytest
import rasterio
from rasterio.enums import ColorInterp

from tests import reference
from tests.harness import convert, level, plan, store_bytes
from tests.sources import geotiffs

TINY = {"chunk_size": 2, "shard_size": 4, "window_shards": 1, "min_dimension": 1, "edge": "pad"}
METHODS = ["mean", "min", "max", "median", "mode", "majority", "decimate", "nearest", "first"]


def write(path, bands, **profile):
    names = ["gray", "alpha"] if len(bands) == 2 else ["red", "green", "blue", "alpha"]
    meanings = [ColorInterp[name] for name in names]
    return geotiffs.write(path, bands, edit=geotiffs.setting(colorinterp=meanings), **profile)


def picture(count, dtype, shape=(19, 22)):
    """Never black where it shows. It has clear, opaque, sparse and translucent parts."""
    rng, opaque = np.random.default_rng(0), np.iinfo(dtype).max
    bands = rng.choice([opaque, opaque - 1, 200, 90], (count, *shape)).astype(dtype)
    alpha = rng.choice([0, 0, 0, 1, 2, 130, opaque], shape)
    alpha[:8, :8], alpha[8:, :6] = 0, opaque
    alpha[:8, 8:16] = opaque * (rng.random((8, 8)) < 0.3)
    bands[-1] = alpha
    return bands * (alpha > 0)


def assert_agrees(out, bands, method, min_valid, mask=True):
    np.testing.assert_array_equal(level(out, 0), bands)
    for number, shape in list(enumerate(reference.level_shapes(*bands.shape[1:], 1, "pad")))[1:]:
        found = level(out, number)
        expected = reference.overview_with_alpha(bands, number, shape, method, min_valid, mask)
        np.testing.assert_array_equal(found, expected, strict=True)
        assert found[:-1, found[-1] > 0].all()


@pytest.mark.parametrize(("min_valid", "expected"), [(0, [255, 255, 255, 64]), (None, [0] * 4)])
def test_one_white_pixel_among_three_clear_ones(tmp_path, min_valid, expected):
    bands = np.array([[[255, 0], [0, 0]]] * 4, "uint8")
    convert(write(tmp_path / "in.tif", bands), tmp_path / "out", min_valid=min_valid, **TINY)
    assert level(tmp_path / "out", 1).ravel().tolist() == expected


@pytest.mark.parametrize("method", METHODS)
def test_no_method_leaves_a_fringe(tmp_path, method):
    bands = picture(2, "uint8")
    source = write(tmp_path / "in.tif", bands)
    convert(source, tmp_path / "out", method=method, min_valid=0.6, **TINY)
    assert_agrees(tmp_path / "out", bands, method, 0.6)


@pytest.mark.parametrize(("dtype", "min_valid"), [("uint8", 0), ("uint16", 0.3)])
def test_a_mean_weighs_colour_by_alpha_whatever_the_windows(tmp_path, dtype, min_valid):
    bands = picture(4, dtype)
    source = write(tmp_path / "in.tif", bands, interleave="band", **geotiffs.TILED)
    for window in (1, 8):
        options = TINY | {"window_shards": window, "min_valid": min_valid}
        convert(source, tmp_path / str(window), **options)
    assert_agrees(tmp_path / "1", bands, "mean", min_valid)
    assert store_bytes(tmp_path / "1") == store_bytes(tmp_path / "8")


@pytest.mark.parametrize("method", ["mean", "min", "nearest"])
def test_what_a_mask_hides_is_clear(tmp_path, method):
    bands = picture(4, "uint8", (12, 18))
    mask = ~np.tri(12, 18, -7, dtype=bool)
    convert(write(tmp_path / "in.tif", bands, mask=mask), tmp_path / "out", method=method, **TINY)
    assert_agrees(tmp_path / "out", bands, method, 0.3, mask)


@pytest.mark.parametrize(("alpha", "is_whole"), [("yes", True), ("unspecified", False)])
def test_a_retiled_window_holds_all_bands_if_one_is_alpha(tmp_path, alpha, is_whole):
    """The file is only planned, so one strip is enough."""
    profile = {"dtype": "uint8", "crs": "EPSG:32632", "transform": geotiffs.at()}
    layout = {"photometric": "rgb", "alpha": alpha, "sparse_ok": True, "blockysize": 16}
    layout["compress"] = "zstd"
    with rasterio.open(
        tmp_path / "in.tif", "w", "GTiff", 2**17, 2**13, 4, **profile, **layout
    ) as f:
        f.write(np.ones((4, 1, 1), "uint8"), window=((0, 1), (0, 1)))
    (part,) = plan(tmp_path / "in.tif", tmp_path / "out").plan.manifest.parts
    assert part.windows.slab
    assert (part.windows.channels[-1] == 4) == is_whole
