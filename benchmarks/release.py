"""A plain run of this checkout beside that of another, such as the last release's."""

import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import rasters
from .common import parser_for, table
from .measure import Measured, measure


def _run(checkout: Path, source: Path, flags: list[object]) -> Measured:
    with tempfile.TemporaryDirectory(dir=source.parent) as scratch:
        command = [sys.executable, "-P", "-m", "terrazarr_serverless", "run", *flags]
        places = ["--input", source, "--output", Path(scratch, "out.zarr")]
        return measure("env", f"PYTHONPATH={checkout}", *command, *places)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--other", type=Path, required=True, help="the other checkout")
    parser.add_argument("--side", type=int, default=16384)
    parser.add_argument("--kinds", nargs="+", choices=rasters.COMPARED, default=rasters.COMPARED)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    checkouts = arguments.other.resolve(), Path(__file__).parents[1]

    def rows() -> Iterator[list[object]]:
        for kind in arguments.kinds:
            source = rasters.store(arguments.work, kind, arguments.side)
            flags = ["--workers", arguments.workers, *rasters.KINDS[kind].flags]
            # They take turns, and the first turn only warms the caches.
            turns = [
                [_run(at, source, flags) for at in checkouts] for _ in range(arguments.repeats + 1)
            ]
            row: list[object] = [f"{kind} {arguments.side}²"]
            for name in ("seconds", "cpu_seconds"):
                other, own = (
                    statistics.median(getattr(run, name) for run in runs)
                    for runs in zip(*turns[1:], strict=True)
                )
                row += [f"{other:.2f} s", f"{own:.2f} s", f"{own / other:.3f}"]
            yield row

    table(["raster", "other", "this", "ratio", "other's CPU", "this one's CPU", "ratio"], rows())


if __name__ == "__main__":
    main()
