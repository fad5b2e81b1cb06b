"""open_mfdataset with topozarr, for the peers' Python: FOLDER OUT WORKERS."""

import sys
from pathlib import Path

import xarray as xr
import xproj  # noqa: F401 - registers the accessor `proj`
from topozarr import create_pyramid


def main(folder: str, output: str, workers: str) -> None:
    # The settings that xarray's manual advises for files that share their grid.
    quick = {"data_vars": "minimal", "coords": "minimal", "compat": "override"}
    dataset = xr.open_mfdataset(sorted(Path(folder).glob("*.nc")), **quick)
    dataset = dataset.proj.assign_crs(spatial_ref="EPSG:4326", allow_override=True)
    pyramid = create_pyramid(dataset, levels="auto", min_dim=256, x_dim="lon", y_dim="lat")
    pyramid.write(output, max_workers=int(workers))


if __name__ == "__main__":
    main(*sys.argv[1:])
