"""A float32 GeoTIFF with nodata from UTM to Mercator, bilinear: us beside gdalwarp, on one grid."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rasterio
import zarr
from affine import Affine
from rasterio.windows import Window

from . import rasters
from .common import OURS, mib, parser_for, say, table
from .measure import Measured, measure

_NODATA = -9999
_WARP = ("--to-crs", "EPSG:3857", "--resampling", "bilinear")


def terrain(folder: Path, side: int) -> Path:
    """The `dense` raster, with a nodata value over the sea."""
    path = folder / f"warp-{side}.tif"
    if path.exists():
        return path
    place = {"crs": "EPSG:32632", "transform": Affine(10, 0, 300_000, 0, -10, 5_000_000)}
    form = {"width": side, "height": side, "count": 1, "dtype": "float32", "nodata": _NODATA}
    blocks = {"tiled": True, "blockxsize": 512, "blockysize": 512, "BIGTIFF": "YES"}
    partial, random = path.with_suffix(".partial"), np.random.default_rng(0)
    with rasterio.open(
        partial, "w", "GTiff", compress="zstd", zstd_level=1, **place, **form, **blocks
    ) as file:
        for top in range(0, side, 512):
            rows = np.arange(top, min(top + 512, side))
            heights = rasters.KINDS["dense"].paint(rows, np.arange(side), random)
            window = Window(0, top, side, len(rows))
            file.write(np.nan_to_num(heights, nan=_NODATA).astype("float32"), 1, window=window)
    return partial.rename(path)


def _ours(source: Path, output: Path, workers: int, *flags: object) -> Measured:
    places = "--input", source, "--output", output
    return measure(*OURS, "run", *places, "--workers", workers, *flags, cores=workers)


def _gdalwarp(source: Path, output: Path, workers: int, pyramid: Path) -> Measured:
    attrs = json.loads((pyramid / "zarr.json").read_text())["attributes"]
    grid = (
        "-t_srs",
        "EPSG:3857",
        "-te",
        *attrs["spatial:bbox"],
        "-ts",
        *attrs["spatial:shape"][::-1],
    )
    settings = ["COMPRESS=ZSTD", "LEVEL=1", "BLOCKSIZE=256", "OVERVIEW_RESAMPLING=AVERAGE"]
    settings += [f"NUM_THREADS={workers}", "SPARSE_OK=TRUE", "BIGTIFF=YES"]
    creation = [word for setting in settings for word in ("-co", setting)]
    threads = "-multi", "-wo", f"NUM_THREADS={workers}", "--config", "GDAL_NUM_THREADS", workers
    flags = "-q", "-r", "bilinear", "-of", "COG", *grid, *threads, *creation
    return measure("gdalwarp", *flags, source, output, cores=workers)


def _difference(pyramid: Path, cog: Path) -> float:
    """The median over a band of rows, which shows that both made the same map."""
    array = zarr.open_array(str(pyramid / "0" / "data"), mode="r")
    top, width = array.shape[1] // 2, array.shape[2]
    ours = np.asarray(array[0, top : top + 64])
    with rasterio.open(cog) as file:
        theirs = file.read(1, window=Window(0, top, width, len(ours)))
    return float(np.median(abs(ours - theirs)[(ours != _NODATA) & (theirs != _NODATA)]))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--size", type=int, default=12000, help="pixels along a side")
    arguments = parser.parse_args()
    work, workers, size = arguments.work, arguments.workers, arguments.size
    source, half = terrain(work, size), terrain(work, size // 2)
    seconds = {}
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        pyramid, cog = Path(scratch, "warped.zarr"), Path(scratch, "warped.tif")

        def runs() -> Iterator[tuple[str, Measured]]:
            yield "ours", _ours(source, pyramid, workers, *_WARP)
            yield "gdalwarp", _gdalwarp(source, cog, workers, pyramid)
            for name, path, flags in (
                ("ours, with no warp", source, ()),
                ("ours, half the side", half, _WARP),
                ("ours, shrunk 100 times", source, (*_WARP, "--resolution", 1400)),
            ):
                yield name, _ours(path, Path(scratch, f"{len(seconds)}.zarr"), workers, *flags)

        def rows() -> Iterator[list[str]]:
            for name, run in runs():
                seconds[name] = run.seconds
                yield [
                    name,
                    f"{run.seconds:.1f} s",
                    f"{run.cpu_seconds:.1f} s",
                    mib(run.memory_bytes),
                ]

        table([f"{size}², {workers} cores", "Time", "CPU", "Memory"], rows())
        say(f"\n{seconds['gdalwarp'] / seconds['ours']:.1f} times as fast as gdalwarp.")
        say(f"The median difference of level 0 is {_difference(pyramid, cog):.3f} m.")


if __name__ == "__main__":
    main()
