"""Time and memory of `points`, for clouds in random order over one grid, from Parquet or zarr."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

from .common import mib, ours_once, parser_for, say, table

CHUNK, METRES = 500_000, 80_000


def parquet_cloud(work: Path, count: int) -> Path:
    """With pyarrow's defaults: Snappy, and row groups of 2^20."""
    path = work / f"points-{count}.parquet"
    if not path.exists():
        rng = np.random.default_rng(0)
        schema = pa.schema({"x": pa.float64(), "y": pa.float64(), "height": pa.float32()})
        with pq.ParquetWriter(partial := path.with_suffix(".partial"), schema) as writer:
            for start in range(0, count, 2**20):
                size = min(2**20, count - start)
                x, y, height = (rng.uniform(0, most, size) for most in (METRES, METRES, 90))
                writer.write_table(pa.table([x, y, height.astype("f4")], schema=schema))
        partial.rename(path)
    return path


def zarr_cloud(work: Path, count: int) -> Path:
    path = work / f"points-{count}.zarr"
    if not path.exists():
        root = zarr.create_group(partial := path.with_suffix(".part"), overwrite=True)
        rng = np.random.default_rng(0)
        for name, dtype, most in (("x", "f8", METRES), ("y", "f8", METRES), ("height", "f4", 90)):
            form = {"shape": (count,), "chunks": (CHUNK,), "dimension_names": ["point"]}
            array = root.create_array(name, dtype=dtype, **form)
            for start in range(0, count, CHUNK):
                array[start : start + CHUNK] = rng.uniform(0, most, min(CHUNK, count - start))
        partial.rename(path)
    return path


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--millions", type=float, nargs="+", default=[5, 50])
    parser.add_argument("--format", choices=["parquet", "zarr"], default="parquet")
    parser.add_argument("--methods", nargs="+", default=["first", "mean", "max", "count"])
    arguments = parser.parse_args()

    def row(millions: float, method: str) -> list[object]:
        flags = ("--resolution", 10, "--crs", "EPSG:32632", "--method", method)
        cloud = parquet_cloud if arguments.format == "parquet" else zarr_cloud
        source = cloud(arguments.work, round(millions * 1e6))
        measured, report = ours_once("points", source, *flags, "--workers", arguments.workers)
        memory = measured.memory_bytes, report["peak_task_memory_bytes"]
        return [f"{millions:g} million", method, f"{measured.seconds:.1f} s", *map(mib, memory)]

    rows = (
        row(millions, method) for millions in arguments.millions for method in arguments.methods
    )
    table(["points", "method", "wall", "process tree", "largest task"], rows)
    say(f"\nOne float32 variable from {arguments.format}, into {METRES // 10}² cells.")


if __name__ == "__main__":
    main()
