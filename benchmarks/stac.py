"""Time and memory to plan a STAC ItemCollection, whose items give their grids."""

import json
import os
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import rasterio

from .common import mib, ours_once, parser_for, table

SIDE, ACROSS = 1024, 10
ASSETS = ("red", "nir")


def item(number: int, folder: Path) -> dict[str, Any]:
    """A hundred tiles a day. Planning opens no asset, so each is a link to one file."""
    day, (row, col) = number // ACROSS**2, divmod(number % ACROSS**2, ACROSS)
    for name in ASSETS:
        os.link(folder / f"{name}.tif", folder / f"{name}-{number}.tif")
    fields = {
        "type": "image/tiff; application=geotiff; profile=cloud-optimized",
        "roles": ["data"],
        "proj:shape": [SIDE, SIDE],
        "proj:transform": [10, 0, 400_000 + 10 * SIDE * col, 0, -10, 5_000_000 - 10 * SIDE * row],
        "bands": [{"data_type": "uint16", "nodata": 0, "raster:scale": 0.0001}],
    }
    time = f"{date(2024, 1, 1) + timedelta(day)}T10:00:00Z"
    return {
        "type": "Feature",
        "stac_version": "1.1.0",
        "id": f"scene-{number}",
        "geometry": None,
        "properties": {"datetime": time, "proj:code": "EPSG:32632"},
        "links": [],
        "assets": {name: {"href": f"./{name}-{number}.tif", **fields} for name in ASSETS},
    }


def catalogue(count: int, work: Path) -> Path:
    path = work / f"stac-{count}" / "items.json"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        place = {"crs": "EPSG:32632", "transform": rasterio.Affine(10, 0, 400_000, 0, -10, 5e6)}
        for name in ASSETS:
            form = {"count": 1, "dtype": "uint16", "tiled": True, "compress": "deflate", **place}
            with rasterio.open(path.parent / f"{name}.tif", "w", "GTiff", SIDE, SIDE, **form) as f:
                f.write(np.ones((1, SIDE, SIDE), "uint16"))
        features = [item(number, path.parent) for number in range(count)]
        path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--items", type=int, default=10_000)
    arguments = parser.parse_args()
    measured, _ = ours_once("plan", catalogue(arguments.items, arguments.work))
    sizes = (f"{arguments.items:,}", f"{arguments.items * len(ASSETS):,}")
    row = (*sizes, f"{measured.seconds:.1f} s", mib(measured.memory_bytes))
    table(("Items", "Assets", "Time to plan", "Peak memory"), [row])


if __name__ == "__main__":
    main()
