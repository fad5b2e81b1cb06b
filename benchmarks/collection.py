"""Planning many dated files, and a monthly series beside open_mfdataset with topozarr."""

import datetime
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

from . import rasters
from .common import mib, ours_once, parser_for, table
from .measure import Measured, measure

_TILES = 100


def scenes(work: Path, count: int) -> Path:
    """Links to the tiles of one small mosaic, under a new date for each repeat."""
    tiles, folder = sorted(rasters.mosaic(work, _TILES, 128).iterdir()), work / f"scenes-{count}"
    folder.mkdir(exist_ok=True)
    for day, number in (divmod(n, _TILES) for n in range(count)):
        date = datetime.date(2020, 1, 1) + datetime.timedelta(day)
        if not (link := folder / f"T{number}_{date:%Y%m%d}_red.tif").exists():
            link.hardlink_to(tiles[number])
    return folder


def months(work: Path, count: int, height: int) -> Path:
    """Global fields of float32, deflated as archives have them, each with its own time units."""
    folder = work / f"months-{count}-{height}"
    folder.mkdir(exist_ok=True)
    lat = 90 - (np.arange(height) + 0.5) * 180 / height
    lon = (np.arange(2 * height) + 0.5) * 180 / height - 180
    for number in range(count):
        month = f"{2010 + number // 12}-{number % 12 + 1:02}"
        if (path := folder / f"tas_{month}.nc").exists():
            continue
        weather = np.random.default_rng(number).normal(size=(1, height, 2 * height))
        kelvin = np.round(16 * (240 + 60 * np.cos(np.radians(lat))[:, None] + weather)) / 16
        coords = {
            "time": ("time", [14], {"units": f"days since {month}-01"}),
            "lat": ("lat", lat, {"units": "degrees_north"}),
            "lon": ("lon", lon, {"units": "degrees_east"}),
        }
        dataset = xr.Dataset({"tas": (("time", "lat", "lon"), kelvin.astype("float32"))}, coords)
        encoding = {"tas": {"zlib": True, "complevel": 1, "shuffle": True}}
        dataset.to_netcdf(partial := folder / ".partial", encoding=encoding)
        partial.rename(path)
    return folder


def _row(name: str, measured: Measured) -> list[str]:
    return [name, f"{measured.seconds:.1f} s", mib(measured.memory_bytes)]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--months", type=int, default=120)
    parser.add_argument("--height", type=int, default=720, help="rows of a monthly field")
    parser.add_argument("--peers", type=Path, help="a Python that has topozarr")
    arguments = parser.parse_args()
    workers = "--workers", arguments.workers

    pattern = "--name-pattern", "_%Y%m%d_{variable}.tif"
    planned, _ = ours_once("plan", scenes(arguments.work, arguments.items), *pattern, *workers)
    rows = [_row(f"plan {arguments.items:,} dated GeoTIFFs", planned)]
    source = months(arguments.work, arguments.months, arguments.height)
    rows.append(_row(f"run {arguments.months} months", ours_once("run", source, *workers)[0]))
    if arguments.peers:
        script = Path(__file__).with_name("run_mfdataset.py")
        with tempfile.TemporaryDirectory(dir=arguments.work) as scratch:
            command = arguments.peers, "-P", script, source, Path(scratch, "out.zarr")
            rows.append(_row("open_mfdataset and topozarr", measure(*command, arguments.workers)))
    table(["", "time", "memory"], rows)


if __name__ == "__main__":
    main()
