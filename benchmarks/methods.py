"""The time of each method's tasks, relative to that of `mean`.

These rasters have too many values for `majority`, which `benchmarks.classes` measures.
"""

from terrazarr_serverless.pixels.methods import METHODS

from . import rasters
from .common import ours_once, parser_for, say, table


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--side", type=int, default=8192)
    parser.add_argument("--kinds", nargs="+", choices=rasters.KINDS, default=["dense", "rgb"])
    arguments = parser.parse_args()

    def seconds(kind: str, method: str) -> float:
        source = rasters.store(arguments.work, kind, arguments.side)
        flags = ("--method", method, "--workers", arguments.workers, *rasters.KINDS[kind].flags)
        return ours_once("run", source, *flags)[1]["task_seconds"]

    mean = {kind: seconds(kind, "mean") for kind in arguments.kinds}

    def cell(kind: str, method: str) -> str:
        time = mean[kind] if method == "mean" else seconds(kind, method)
        return f"{time / mean[kind]:.2f} ({time:.1f} s)"

    methods = (method for method in METHODS if method != "majority")
    table(["method", *mean], ([m, *(cell(kind, m) for kind in mean)] for m in methods))
    say(f"\nThe summed time of all tasks at {arguments.side}², reading and encoding included.")


if __name__ == "__main__":
    main()
