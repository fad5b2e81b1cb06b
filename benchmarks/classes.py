"""The time of `majority` and of class fractions, relative to that of `mode`, on a land cover."""

import tempfile
from pathlib import Path

import numpy as np

from . import rasters
from .common import ours_once, parser_for, say, table

RUNS = {
    "mode": ("--method", "mode"),
    "majority": ("--method", "majority"),
    "majority, with fractions": ("--method", "majority", "--class-fractions"),
}


def land_cover(side: int, classes: int, seed: int) -> np.ndarray:
    """Fields of 16×16 pixels, a tenth of them speckled. Every tile has every class."""
    random = np.random.default_rng(seed)
    fields = random.integers(1, classes + 1, (-(-side // 16),) * 2, "uint8")
    cover = fields.repeat(16, 0).repeat(16, 1)[:side, :side]
    speckled = random.random(cover.shape, "float32") < 0.1
    cover[speckled] = random.integers(1, classes + 1, speckled.sum(), "uint8")
    return cover


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--side", type=int, default=16384)
    parser.add_argument("--classes", type=int, default=11, help="up to 255")
    arguments = parser.parse_args()
    side = arguments.side
    with tempfile.TemporaryDirectory(dir=arguments.work) as folder:
        source = Path(folder, "cover.zarr")
        data = rasters.empty_store(source, "settled", (side, side))
        data.attrs["flag_values"] = list(range(1, arguments.classes + 1))
        for seed, place in enumerate(np.ndindex(data.cdata_shape)):
            height, width = (min(rasters.BLOCK, side - n * rasters.BLOCK) for n in place)
            data.blocks[place] = land_cover(rasters.BLOCK, arguments.classes, seed)[:height, :width]
        common = ("--nodata", 0, "--workers", arguments.workers)
        seconds = {
            name: ours_once("run", source, *flags, *common)[1]["task_seconds"]
            for name, flags in RUNS.items()
        }
    rows = [(name, f"{own:.1f}", f"{own / seconds['mode']:.2f}") for name, own in seconds.items()]
    table(["run", "task seconds", "relative to mode"], rows)
    say(f"\n{arguments.classes} classes at {side}², reading and encoding included.")


if __name__ == "__main__":
    main()
